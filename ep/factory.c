/* The entry points of the plugin, and the factory that makes a provider for each session. */
#include "provider.h"

#define NAME "HeadraceExecutionProvider"
/* ONNX Runtime keeps a provider's options among the session's entries, behind this. */
#define OPTION_PREFIX "ep.headraceexecutionprovider."

static const char *provider_name(const OrtEp *provider) {
    return NAME;
}

static void set_option(ep_scope *s, ep_provider *provider, const char *name, const char *value) {
    if (strcmp(name, "output") == 0 || strcmp(name, "weights") == 0)
        ep_fail(s, ORT_INVALID_ARGUMENT, "headrace: the option %s needs a file of its own", name);
    if (hr_options_set(provider->options, name, value) != HR_OK)
        ep_fail(s, ORT_INVALID_ARGUMENT, "headrace: %s", hr_last_error());
    if (strcmp(name, "threads") == 0 && strcmp(value, "1") == 0) provider->may_contend = false;
}

static void read_options(ep_scope *s, const OrtSessionOptions *session, ep_provider *provider) {
    OrtKeyValuePairs *entries = NULL;
    ep_keep(s, hr_options_create(&provider->options));
    EP_ASK(s, GetSessionOptionsConfigEntries, session, &entries);
    if (s->status) return;
    const char *spins = ort->GetKeyValue(entries, "session.intra_op.allow_spinning");
    provider->may_contend = !spins || strcmp(spins, "0") != 0;
    if (!provider->may_contend) set_option(s, provider, "wait", "sleep");
    const char *const *keys, *const *values;
    size_t count;
    ort->GetKeyValuePairs(entries, &keys, &values, &count);
    for (size_t i = 0; i < count; i++)
        if (strncmp(keys[i], OPTION_PREFIX, strlen(OPTION_PREFIX)) == 0)
            set_option(s, provider, keys[i] + strlen(OPTION_PREFIX), values[i]);
    ort->ReleaseKeyValuePairs(entries);
}

static void release_provider(OrtEpFactory *factory, OrtEp *self) {
    ep_provider *provider = (ep_provider *)self;
    if (!provider) return;
    hr_options_release(provider->options);
    ort->ReleaseSessionOptions(provider->session_options);
    ep_names_free(provider->model_inputs);
    free(provider);
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                                  const OrtKeyValuePairs *const *metadata, size_t device_count,
                                  const OrtSessionOptions *session, const OrtLogger *logger,
                                  OrtEp **out_provider) {
    ep_provider *provider = malloc(sizeof *provider);
    if (!provider) return ort->CreateStatus(ORT_FAIL, "out of memory");
    *provider =
        (ep_provider){{EP_API_VERSION, .GetName = provider_name, .GetCapability = ep_claim_parts,
                       .Compile = ep_compile_parts, .ReleaseNodeComputeInfos = ep_release_parts},
                      logger};
    ep_scope s = {0};
    read_options(&s, session, provider);
    EP_ASK(&s, CloneSessionOptions, session, &provider->session_options);
    if (s.status)
        release_provider(factory, &provider->base);
    else
        *out_provider = &provider->base;
    return ep_scope_end(&s);
}

/* One device, however many sockets there are. */
static OrtStatus *find_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                               size_t count, OrtEpDevice **out_devices, size_t room,
                               size_t *out_count) {
    *out_count = 0;
    for (size_t i = 0; i < count && room; i++) {
        if (ort->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
        OrtStatus *status =
            ort->GetEpApi()->CreateEpDevice(factory, devices[i], NULL, NULL, out_devices);
        *out_count = !status;
        return status;
    }
    return NULL;
}

static const char *name_of(const OrtEpFactory *factory) {
    return NAME;
}

static const char *vendor_of(const OrtEpFactory *factory) {
    return "headrace";
}

static uint32_t vendor_id_of(const OrtEpFactory *factory) {
    return 0;
}

static const char *version_of(const OrtEpFactory *factory) {
    return hr_version();
}

static OrtStatus *no_data_transfer(OrtEpFactory *factory, OrtDataTransferImpl **out_transfer) {
    *out_transfer = NULL;
    return NULL;
}

static bool has_streams(const OrtEpFactory *factory) {
    return false;
}

HR_API OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                                    const OrtLogger *logger, OrtEpFactory **out_factories,
                                    size_t room, size_t *out_count);
HR_API OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                             const OrtLogger *logger, OrtEpFactory **out_factories, size_t room,
                             size_t *out_count) {
    const OrtApi *api = base->GetApi(EP_API_VERSION);
    if (!api)
        return base->GetApi(1)->CreateStatus(ORT_NOT_IMPLEMENTED,
                                             "headrace needs ONNX Runtime 1.24 or newer");
    ort = api;
    ort_passes_captures = strverscmp(base->GetVersionString(), "1.32") >= 0;
    if (!room) return ort->CreateStatus(ORT_INVALID_ARGUMENT, "there is no room for a factory");
    OrtEpFactory *factory = malloc(sizeof *factory);
    if (!factory) return ort->CreateStatus(ORT_FAIL, "out of memory");
    *factory = (OrtEpFactory){EP_API_VERSION,
                              .GetName = name_of,
                              .GetVendor = vendor_of,
                              .GetVendorId = vendor_id_of,
                              .GetVersion = version_of,
                              .GetSupportedDevices = find_devices,
                              .CreateEp = create_provider,
                              .ReleaseEp = release_provider,
                              .CreateDataTransfer = no_data_transfer,
                              .IsStreamAware = has_streams};
    out_factories[0] = factory;
    *out_count = 1;
    return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    free(factory);
    return NULL;
}
