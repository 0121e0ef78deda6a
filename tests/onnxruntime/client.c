/* Uses the execution provider through ONNX Runtime's C API, from several threads at once.
 *
 *   ep_client LIBONNXRUNTIME LIBHEADRACE_EP MODEL
 *
 * The model maps x, f32[N,16], to y. Each result is compared with that of ONNX Runtime alone. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include <headrace.h>
#include <onnxruntime_c_api.h>

enum { WIDTH = 16, MOST_ROWS = 9, THREADS = 3, RUNS = 30 };

static const OrtApi *ort;
static OrtSession *alone, *with_headrace;

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static void check(OrtStatus *status) {
    require(!status, status ? ort->GetErrorMessage(status) : "");
}

static OrtValue *run(OrtSession *session, const OrtValue *x, float **out_data, size_t *out_bytes) {
    OrtValue *y = NULL;
    check(ort->Run(session, NULL, &(const char *){"x"}, &x, 1, &(const char *){"y"}, 1, &y));
    check(ort->GetTensorMutableData(y, (void **)out_data));
    check(ort->GetTensorSizeInBytes(y, out_bytes));
    return y;
}

static void *compare_runs(void *seed) {
    OrtMemoryInfo *cpu;
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
    for (int turn = 0; turn < RUNS; turn++) {
        float values[MOST_ROWS * WIDTH], *expected, *found;
        for (int i = 0; i < MOST_ROWS * WIDTH; i++)
            values[i] = (float)(rand_r(seed) % 200) / 100 - 1;
        const int64_t dims[] = {1 + rand_r(seed) % MOST_ROWS, WIDTH};
        OrtValue *x;
        check(ort->CreateTensorWithDataAsOrtValue(cpu, values, sizeof values, dims, 2,
                                                  ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
        size_t bytes, found_bytes;
        OrtValue *theirs = run(alone, x, &expected, &bytes);
        OrtValue *ours = run(with_headrace, x, &found, &found_bytes);
        require(bytes && bytes == found_bytes, "the sizes differ");
        for (size_t i = 0; i < bytes / sizeof(float); i++)
            require(found[i] - expected[i] < 1e-4f && expected[i] - found[i] < 1e-4f,
                    "the values differ");
        ort->ReleaseValue(ours);
        ort->ReleaseValue(theirs);
        ort->ReleaseValue(x);
    }
    ort->ReleaseMemoryInfo(cpu);
    return NULL;
}

static void add_headrace(OrtEnv *env, OrtSessionOptions *options) {
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (strcmp(ort->EpDevice_EpName(devices[i]), "HeadraceExecutionProvider") == 0)
            check(ort->SessionOptionsAppendExecutionProvider_V2(
                options, env, &devices[i], 1, &(const char *){"threads"}, &(const char *){"1"}, 1));
}

static void *find(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW), *symbol = handle ? dlsym(handle, name) : NULL;
    require(symbol, name);
    return symbol;
}

int main(int argc, char **argv) {
    require(argc == 4, "usage: ep_client LIBONNXRUNTIME LIBHEADRACE_EP MODEL");
    __typeof__(OrtGetApiBase) *get_base = find(argv[1], "OrtGetApiBase");
    ort = get_base()->GetApi(24);
    OrtEnv *env;
    OrtSessionOptions *options;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "client", &env));
    check(ort->DisableTelemetryEvents(env));
    check(ort->RegisterExecutionProviderLibrary(env, "headrace", argv[2]));
    check(ort->CreateSessionOptions(&options));
    check(ort->SetIntraOpNumThreads(options, 1));
    check(ort->CreateSession(env, argv[3], options, &alone));
    add_headrace(env, options);
    check(ort->CreateSession(env, argv[3], options, &with_headrace));

    pthread_t threads[THREADS];
    unsigned seeds[THREADS] = {1, 2, 3};
    for (int i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, compare_runs, &seeds[i]) == 0, "no thread");
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    __typeof__(hr_counter_read) *read_counter = find(argv[2], "hr_counter_read");
    require(read_counter(HR_COUNTER_STEPS_RUN) >= (uint64_t)THREADS * RUNS, "headrace did not run");

    ort->ReleaseSession(with_headrace);
    ort->ReleaseSession(alone);
    ort->ReleaseSessionOptions(options);
    check(ort->UnregisterExecutionProviderLibrary(env, "headrace"));
    ort->ReleaseEnv(env);
    return 0;
}
