/* headrace: neural networks on CPUs. headrace_data.h adds images, tables and data sets.
 *
 * Names. A function is hr_OBJECT_ACTION, or hr_OBJECT_PROPERTY if it only reads, and takes its
 * object first and its results last.
 *
 * Errors. A function that can fail returns an hr_status, and hr_last_error() then says why. Its
 * `out_` parameters then receive nothing to release. One that returns no status needs a valid
 * object. The library does not abort, exit or print, though oneDNN may: see docs/serving.md.
 *
 * Ownership. Arguments are borrowed for the call, unless the function says otherwise. What is
 * stored through an `out_` parameter is the caller's, to give to the _release function of its type;
 * those accept NULL. A pointer that is *returned* is borrowed, and lasts as long as the object that
 * it was asked of. Objects keep alive whatever they depend on, so they can be released in any
 * order.
 *
 * Growth. Later versions may add functions, options, enumerators and members of JSON objects. Where
 * one removes or changes anything, CHANGELOG.md says how to upgrade.
 *
 * Threads. A model may be shared between threads. A context, an operator, a saved state, a builder,
 * a trainer and a quantizer each belong to one caller at a time. A tensor may be read by many
 * threads, or written by one.
 */
#ifndef HEADRACE_H
#define HEADRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HR_VERSION_MAJOR 0
#define HR_VERSION_MINOR 2
#define HR_VERSION_PATCH 0

#if defined(__GNUC__)
#define HR_API __attribute__((visibility("default")))
#else
#define HR_API
#endif

/* ---- Status ---------------------------------------------------------------------------------- */

/* Later versions may add codes: treat any other than HR_OK as a failure. */
typedef enum hr_status {
    HR_OK = 0,
    HR_INVALID = 1,     /* a wrong argument, name, type, shape or value */
    HR_UNSUPPORTED = 2, /* well-formed, but not something that headrace does */
    HR_BAD_FILE = 3,    /* truncated, corrupt or of another format */
    HR_IO_ERROR = 4,    /* the system refused to open, read or write */
    HR_NO_MEMORY = 5,
    HR_MISMATCH = 6, /* check mode found a difference */
    HR_CANCELLED = 7,
    HR_INTERNAL = 8,  /* a fault in headrace or oneDNN */
    HR_NOT_FINITE = 9 /* a loss or a gradient is NaN or infinite */
} hr_status;

/* The message of this thread's latest failure, valid until its next call into the library. It may
 * quote names from a file, which need not be printable or UTF-8. */
HR_API const char *hr_last_error(void);
/* Makes a copy of `message` the latest failure: for libraries that are built on this one. */
HR_API void hr_error_set(const char *message);

/* The version of the library that is loaded, such as "0.2.0"; a static string. */
HR_API const char *hr_version(void);

/* A JSON object that describes the library and the machine: "version", "onednn" (a version or
 * null), "isa" (a name such as "avx2"; later versions add others) and "threads" (the default
 * count). Release it with hr_text_release. */
HR_API hr_status hr_library_describe(char **out_json);

/* A JSON array with an object per operator: "name", "attributes", "min_inputs", "max_inputs" (null
 * for any number), "gradient" and "onnx". Release it with hr_text_release. */
HR_API hr_status hr_library_describe_operators(char **out_json);

/* The content of a file of UTF-8, or of UTF-16 with a byte-order mark, as UTF-8 without a mark.
 * Release it with hr_text_release. */
HR_API hr_status hr_text_load(const char *path, char **out_text);
/* On failure a file that was at `path` stays whole. */
HR_API hr_status hr_text_save(const char *text, const char *path);
/* A copy with \xNN for each byte that is not part of a printable UTF-8 character. Release it with
 * hr_text_release. */
HR_API hr_status hr_text_escape(const char *text, char **out_text);

/* Whether models may use this ONNX operator, at that version of its domain ("" for the default).
 * Opening a model of one node also tells whether its types and attributes are supported. */
HR_API bool hr_library_reads_operator(const char *domain, const char *name, int64_t opset);

HR_API void hr_text_release(char *text);

/* Totals over the process. A run of a shape that the context has seen adds only to the last two. */
typedef enum hr_counter {
    HR_COUNTER_ALLOCATIONS = 0, /* made by headrace itself; oneDNN's are not seen */
    HR_COUNTER_PRIMITIVES_CREATED = 1,
    HR_COUNTER_WEIGHTS_PACKED = 2,
    HR_COUNTER_PROGRAMS_COMPILED = 3,
    HR_COUNTER_PLANS_BOUND = 4,
    HR_COUNTER_REORDERS_RUN = 5, /* copies of an activation into another layout */
    HR_COUNTER_STEPS_RUN = 6
} hr_counter;

/* Zero for a counter that this version does not have. */
HR_API uint64_t hr_counter_read(hr_counter counter);

/* ---- Tensors --------------------------------------------------------------------------------- */

/* The numbers are those of ONNX. */
typedef enum hr_dtype {
    HR_NO_DTYPE = 0,
    HR_F32 = 1,
    HR_U8 = 2,
    HR_I8 = 3,
    HR_U16 = 4,
    HR_I16 = 5,
    HR_I32 = 6,
    HR_I64 = 7,
    HR_BOOL = 9, /* one byte, 0 or 1 */
    HR_F16 = 10,
    HR_F64 = 11,
    HR_U32 = 12,
    HR_U64 = 13,
    HR_BF16 = 16
} hr_dtype;

/* Bytes per element; 0 for a number that is no type. */
HR_API size_t hr_dtype_size(hr_dtype dtype);
/* "f32", "i64", "bool" and so on; a static string. */
HR_API const char *hr_dtype_name(hr_dtype dtype);

typedef enum hr_kind {
    HR_DENSE = 0,
    HR_SPARSE_ROWS = 1, /* item 0 holds i64 row ids, item 1 the rows; equal ids add up */
    HR_ARRAY = 2,       /* a list of tensors: ONNX's sequence, Paddle's tensor array */
    HR_ABSENT = 3       /* an optional value that is not there */
} hr_kind;

/* How a dense tensor lies in memory. Its shape is always the logical one, with channels second. */
typedef enum hr_layout {
    HR_ROW_MAJOR = 0,
    HR_CHANNELS_LAST = 1, /* NWC, NHWC, NDHWC */
    HR_BLOCKED_8 = 2,     /* nChw8c; the last block is padded with zeros */
    HR_BLOCKED_16 = 3,    /* nChw16c */
    HR_STRIDED = 4        /* any other strides; reported, never asked for */
} hr_layout;

typedef struct hr_tensor hr_tensor;

/* A new row-major tensor of zeros that owns its memory. The rank is at most 12. */
HR_API hr_status hr_tensor_create(hr_dtype dtype, int rank, const int64_t *dims,
                                  hr_tensor **out_tensor);

/* A new row-major tensor over the caller's memory, which must outlive it and be aligned to the size
 * of an element. Only `dims` is copied. */
HR_API hr_status hr_tensor_wrap(hr_dtype dtype, int rank, const int64_t *dims, void *data,
                                hr_tensor **out_tensor);

/* As hr_tensor_wrap, with strides in elements (NULL for row-major; zero and negative ones serve
 * for inputs). Unless this call fails, `on_release(owner)` is called, if given, once the library
 * no longer needs the memory. */
HR_API hr_status hr_tensor_wrap_strided(hr_dtype dtype, int rank, const int64_t *dims,
                                        const int64_t *strides, void *data,
                                        void (*on_release)(void *owner), void *owner,
                                        hr_tensor **out_tensor);

/* A new HR_ARRAY that holds a reference to each of the dense `items`. */
HR_API hr_status hr_tensor_create_array(hr_tensor *const *items, size_t count,
                                        hr_tensor **out_tensor);

/* A new HR_SPARSE_ROWS of `height` rows, where rows[i] adds to row ids[i]. It copies both. */
HR_API hr_status hr_tensor_create_sparse_rows(int64_t height, const hr_tensor *ids,
                                              const hr_tensor *rows, hr_tensor **out_tensor);

/* A new HR_ABSENT, for an optional input. */
HR_API hr_status hr_tensor_create_absent(hr_tensor **out_tensor);

/* Adds a reference, to be released like the first, and returns `tensor`. */
HR_API hr_tensor *hr_tensor_retain(hr_tensor *tensor);
HR_API void hr_tensor_release(hr_tensor *tensor);

HR_API hr_kind hr_tensor_kind(const hr_tensor *tensor);
HR_API hr_dtype hr_tensor_dtype(const hr_tensor *tensor);
HR_API int hr_tensor_rank(const hr_tensor *tensor);
/* This, the strides, the data, the items and the LoD are borrowed until a call writes to the tensor
 * or it is released. */
HR_API const int64_t *hr_tensor_dims(const hr_tensor *tensor);
/* The product of the dimensions. */
HR_API int64_t hr_tensor_count(const hr_tensor *tensor);
HR_API hr_layout hr_tensor_layout(const hr_tensor *tensor);
/* In elements. In a blocked layout the second is the distance between blocks. */
HR_API const int64_t *hr_tensor_strides(const hr_tensor *tensor);
/* The memory of a dense tensor, in its own layout; NULL for other kinds. */
HR_API void *hr_tensor_data(const hr_tensor *tensor);

HR_API size_t hr_tensor_item_count(const hr_tensor *tensor);
/* Borrowed, unless you retain it. NULL where there is no such item. */
HR_API hr_tensor *hr_tensor_item(const hr_tensor *tensor, size_t index);

/* Copies the logical values of a dense or sparse-rows tensor, row-major and converted to `dtype`,
 * into `buffer`, which has room for `size` bytes. */
HR_API hr_status hr_tensor_read(const hr_tensor *tensor, hr_dtype dtype, void *buffer, size_t size);

/* A new dense tensor with the same logical values and LoD, in another type or layout. */
HR_API hr_status hr_tensor_convert(const hr_tensor *tensor, hr_dtype dtype, hr_layout layout,
                                   hr_tensor **out_tensor);

/* Replaces the LoD, the offsets that cut the first dimension into sequences. Level i, outermost
 * first, has counts[i] offsets, which are copied. They start at 0, never decrease, and end at the
 * next level's number of sequences or, in the last level, at the number of rows. */
HR_API hr_status hr_tensor_set_lod(hr_tensor *tensor, size_t levels, const int64_t *const *offsets,
                                   const size_t *counts);
HR_API size_t hr_tensor_lod_levels(const hr_tensor *tensor);
/* NULL, with a count of 0, where there is no such level. */
HR_API const int64_t *hr_tensor_lod(const hr_tensor *tensor, size_t level, size_t *out_count);

/* Promises that the values of a dense tensor stay as they are, so that eager calls pack it only
 * once. A call that writes to the tensor ends the promise. After changing its memory yourself,
 * mark it again. */
HR_API hr_status hr_tensor_mark_constant(hr_tensor *tensor);

struct DLManagedTensor; /* of <dlpack/dlpack.h> */

/* A new tensor over the memory of `managed`, whose deleter is called once the library no longer
 * needs that. After a failure `managed` is still the caller's. */
HR_API hr_status hr_tensor_from_dlpack(struct DLManagedTensor *managed, hr_tensor **out_tensor);

/* Shares the memory of a dense tensor; a blocked one is copied. The caller, or whoever it hands the
 * result to, calls its deleter. Until then, a call that writes to a tensor which owns its memory
 * moves it to new memory, and the exported values stay. */
HR_API hr_status hr_tensor_to_dlpack(const hr_tensor *tensor, struct DLManagedTensor **out_managed);

/* ---- Tensor files ---------------------------------------------------------------------------- */

/* Named tensors in order: the content of a tensor file. */
typedef struct hr_bundle hr_bundle;

/* A new, empty bundle. */
HR_API hr_status hr_bundle_create(hr_bundle **out_bundle);
/* A new bundle of a .npy, .npz, safetensors, IDX (gzipped too) or ONNX tensor (.pb) file, told
 * apart by content. A nameless tensor is "". */
HR_API hr_status hr_bundle_load(const char *path, hr_bundle **out_bundle);
/* Writes .npz. On failure a file that was at `path` stays whole. */
HR_API hr_status hr_bundle_save(const hr_bundle *bundle, const char *path);
HR_API void hr_bundle_release(hr_bundle *bundle);

/* Copies the name and takes a reference to the tensor. */
HR_API hr_status hr_bundle_add(hr_bundle *bundle, const char *name, hr_tensor *tensor);
HR_API size_t hr_bundle_count(const hr_bundle *bundle);
/* Both are borrowed from the bundle, and NULL past the end. A tensor may be retained. */
HR_API const char *hr_bundle_name(const hr_bundle *bundle, size_t index);
HR_API hr_tensor *hr_bundle_tensor(const hr_bundle *bundle, size_t index);
/* hr_bundle_load leaves out the members of a file that no tensor can hold, such as strings. These
 * give the name of each and the reason; both are borrowed, and NULL past the end. */
HR_API const char *hr_bundle_skipped_name(const hr_bundle *bundle, size_t index);
HR_API const char *hr_bundle_skipped_reason(const hr_bundle *bundle, size_t index);

/* ---- Options --------------------------------------------------------------------------------- */

/* Wherever options are taken, NULL means the defaults, and they are copied. */
typedef struct hr_options hr_options;

/* New options, all at their defaults. */
HR_API hr_status hr_options_create(hr_options **out_options);
HR_API void hr_options_release(hr_options *options);

/* Sets one option, from a copy of `value`. Those marked + are lists, to which each call adds one
 * entry.
 *
 *   threads      a count; 0 (default) is the smaller of the affinity mask and the cgroup quota
 *   layout       preferred by convolutions: channels_last (default), nChw8c or nChw16c
 *   kernels      the fast kernels to use: all (default), onednn, simd, or plain for none
 *   plain_op +   an operator kind, such as Conv, to run on its reference kernel
 *   plain_node + a node, by name, to run on its reference kernel
 *   fusion       on (default) or off: whether one step may cover several nodes
 *   passes       on (default) or off: whether the graph is rewritten before it is planned
 *   check        on or off (default): compare every fast step with the reference kernels, and the
 *                outputs with the graph as imported; the first difference is an HR_MISMATCH
 *   profile      on or off (default): time each step, for hr_context_describe
 *   precision    f32 (default), or bf16 for convolutions and matrix multiplications; on a CPU
 *                without bf16 they stay in f32, and the model gets a notice
 *   wait         spin (default): idle workers spin during a run and for a few ms after it; sleep:
 *                they sleep at once, which costs latency and suits a shared machine
 *   cache_bytes  how much memory may hold plans and packed weights for shapes of earlier runs
 *   run_bytes    the most working memory, outputs included, that one run may take; 0 (default) for
 *                the machine's memory
 *   output +     a value, inner ones included, to return in place of the model's own outputs
 *   weights      the weight file of a Paddle or MXNet model, where several could match
 *
 * Those of training and quantizing are listed at hr_trainer_create and hr_quantizer_create. A call
 * ignores the options that are not its business. In a pattern, * stands for any text and ? for any
 * character. */
HR_API hr_status hr_options_set(hr_options *options, const char *name, const char *value);

/* ---- Models ---------------------------------------------------------------------------------- */

typedef struct hr_model hr_model;

/* A new model of a file, whose format is told by content. Later changes to its files do not reach
 * the model. */
HR_API hr_status hr_model_open(const char *path, const hr_options *options, hr_model **out_model);

/* A new model of a copy of `size` bytes of ONNX. They cannot refer to external data. */
HR_API hr_status hr_model_open_memory(const void *data, size_t size, const hr_options *options,
                                      hr_model **out_model);

/* As hr_model_open_memory, with external data that is not copied: each location is the name of a
 * dense, row-major tensor of `weights`. The model keeps those alive, and they must not change. */
HR_API hr_status hr_model_open_with_weights(const void *data, size_t size, const hr_bundle *weights,
                                            const hr_options *options, hr_model **out_model);

/* A new bundle of the same row-major values that no longer needs the memory of `bundle`. A tensor
 * that the ONNX file at `path` holds too, under its name, is mapped from there as a model's weights
 * are. The others are copied, as all are if `path` is NULL or no such file. */
HR_API hr_status hr_bundle_detach(const hr_bundle *bundle, const char *path,
                                  hr_bundle **out_bundle);

/* A new model with other options, which shares the graph and the weights and reads no file. The
 * options output and weights keep their effect from the first opening. */
HR_API hr_status hr_model_reopen(const hr_model *model, const hr_options *options,
                                 hr_model **out_model);

/* Writes the model as standard ONNX. On failure a file that was at `path` stays whole. */
HR_API hr_status hr_model_save(const hr_model *model, const char *path);

/* Whether `path` leads to one of the files that the model was read from, by any name or link. */
HR_API bool hr_model_has_file(const hr_model *model, const char *path);

/* Frees the packed weights and primitives that no context holds, until they are needed again. */
HR_API void hr_model_trim(hr_model *model);

HR_API void hr_model_release(hr_model *model);

/* What a model declares of one input or output. It and its names are borrowed from the model. */
typedef struct hr_port hr_port;

HR_API size_t hr_model_input_count(const hr_model *model);
HR_API size_t hr_model_output_count(const hr_model *model);
/* Both return NULL past the end. */
HR_API const hr_port *hr_model_input(const hr_model *model, size_t index);
HR_API const hr_port *hr_model_output(const hr_model *model, size_t index);

/* The initializers that an ONNX file of IR version 4 or later also lists as inputs; NULL past the
 * end. They are constants of this model, and none of its inputs. */
HR_API const hr_port *hr_model_default_input(const hr_model *model, size_t index);
/* A new model with the same options, which takes these default inputs after its own. */
HR_API hr_status hr_model_with_inputs(const hr_model *model, const char *const *names, size_t count,
                                      hr_model **out_model);

HR_API const char *hr_port_name(const hr_port *port);
HR_API hr_kind hr_port_kind(const hr_port *port);
/* Whether an HR_ABSENT tensor may stand here. */
HR_API bool hr_port_is_optional(const hr_port *port);
/* HR_NO_DTYPE where the file does not say. */
HR_API hr_dtype hr_port_dtype(const hr_port *port);
/* -1 where the file does not say. */
HR_API int hr_port_rank(const hr_port *port);
/* -1 for a dynamic dimension. */
HR_API int64_t hr_port_dim(const hr_port *port, int axis);
/* The name of a dynamic dimension, such as "batch", or NULL. */
HR_API const char *hr_port_dim_name(const hr_port *port, int axis);
/* The size that the file suggests for a dynamic dimension, or -1. */
HR_API int64_t hr_port_dim_hint(const hr_port *port, int axis);
/* How many levels of LoD the input needs. */
HR_API int hr_port_lod_levels(const hr_port *port);

/* A JSON object: "format", "properties" (facts from the file, such as "producer"), "metadata" (the
 * author's own keys), "notices" (choices made while opening, to be shown to the user), "operators"
 * (a count per kind), "nodes", "parameters", "weight_bytes" and "output_shapes" (as inferred: each
 * null, or an array of sizes, names of inputs' dimensions and nulls). Release it with
 * hr_text_release. */
HR_API hr_status hr_model_describe(const hr_model *model, char **out_json);

/* ---- Running --------------------------------------------------------------------------------- */

/* The working memory and the plans of one caller. */
typedef struct hr_context hr_context;

/* A new model with the same options and weights, whose output `index` of [batch, length, ...] is
 * only computed for the last position: the logits that a decoder needs for its next token. */
HR_API hr_status hr_model_keep_last_position(const hr_model *model, size_t index,
                                             hr_model **out_model);

/* A new made-up tensor for input `index`, the same at each call: noise, token ids, or a decoder's
 * mask, positions and past. `inputs` has an entry for every input, NULL where there is none yet,
 * and dynamic dimensions follow those that are there. `dims` is NULL or gives `rank` sizes,
 * negative for one to be chosen. Unless `out_guessed` is NULL, bit i is set there if nothing
 * settled axis i.
 */
HR_API hr_status hr_model_make_up_input(const hr_model *model, hr_tensor *const *inputs,
                                        size_t index, int rank, const int64_t *dims,
                                        unsigned *out_guessed, hr_tensor **out_tensor);

/* A new context, which keeps the model alive. */
HR_API hr_status hr_context_create(hr_model *model, hr_context **out_context);
HR_API void hr_context_release(hr_context *context);

/* Runs the model. Both arrays are in the model's order. Inputs may have any layout; outputs are
 * row-major. Each outputs[i] is one of:
 *   - NULL: a new tensor is stored there, which the caller releases;
 *   - a tensor that owns its memory, such as an earlier output: it is reshaped and reused;
 *   - a tensor over the caller's memory: the result is written there, and must have that type and
 *     fit; the tensor takes the result's shape.
 * An output can be an input of the next run without a copy. Giving one tensor as both input and
 * output of the same run is allowed, and may cost a copy. A KV cache that is fed back grows in
 * place, unless its data, strides or layout have been asked for, which makes it row-major. */
HR_API hr_status hr_context_run(hr_context *context, hr_tensor *const *inputs, size_t input_count,
                                hr_tensor **outputs, size_t output_count);

/* Stores in *out_data the address of memory for output `index`, row-major and aligned to the size
 * of an element, and returns whether it could. */
typedef bool hr_output_allocator(void *user, size_t index, hr_dtype dtype, int rank,
                                 const int64_t *dims, void **out_data);

/* As hr_context_run, for dense outputs whose memory the caller provides once their shapes are
 * known. `allocate` is called once for each, on this thread, and must not use the context. */
HR_API hr_status hr_context_run_into(hr_context *context, hr_tensor *const *inputs,
                                     size_t input_count, hr_output_allocator *allocate, void *user);

/* Makes the run in progress end with HR_CANCELLED before its next step. Any thread or a signal
 * handler may call it. The context stays usable. */
HR_API void hr_context_cancel(hr_context *context);

/* Gives the context's plans and working memory back to the system, until the next run. */
HR_API void hr_context_trim(hr_context *context);

/* A JSON object that describes the latest run: "threads", "arena_bytes", "reorders", "steps" and
 * "outputs" (the names of the values that become the model's outputs).
 *
 * A step has "kernel", "provider" (plain, onednn or simd), "implementation", "nodes" (each with
 * "name" and "op"), "inputs" and "outputs" (each with "name", "dtype", "shape" and "layout"),
 * "declined" (each with "kernel" and "reason"), "runs" (false for a view or for work done when the
 * shape was bound), "depth" (above 0 inside a branch or loop) and "flops". With the profile
 * option, "calls" and "seconds" are totals over the runs at this shape. Release it with
 * hr_text_release. */
HR_API hr_status hr_context_describe(const hr_context *context, char **out_json);

/* ---- Eager calls ----------------------------------------------------------------------------- */

/* An operator with its attributes and options, and all that its calls have prepared: a call with
 * types and shapes that it has seen creates nothing. See docs/reference/eager.md. */
typedef struct hr_operator hr_operator;

/* A new operator. `name` is an eager one, such as "conv", or one of hr_library_describe_operators,
 * such as "Gather". `attributes` is NULL or has the form "strides=2,2 pads=1,1,1,1 group=4". */
HR_API hr_status hr_operator_create(const char *name, const char *attributes,
                                    const hr_options *options, hr_operator **out_operator);
HR_API void hr_operator_release(hr_operator *op);

/* What a call does with one of its outputs. */
typedef enum hr_request {
    /* NULL becomes a new tensor, which the caller releases, and a tensor that owns its memory is
     * reshaped and reused; both take the layout that the kernel prefers. One over the caller's
     * memory must have the result's type and shape, and keeps its layout. */
    HR_WRITE = 0,
    /* The output is left alone, and what only it needs is not computed. */
    HR_SKIP = 1,
    /* It is one of the inputs, of the result's type and shape, and keeps its layout. */
    HR_IN_PLACE = 2,
    /* It has the result's type and shape, and keeps its layout. NULL counts as zero. */
    HR_ADD_TO = 3
} hr_request;

/* Inputs may have any layout, and an optional one may be NULL. `requests` has an entry per output,
 * or is NULL to write them all. An input's LoD passes to output 0 where the rows do. A call that
 * fails, other than for lack of memory, leaves every output as it was. */
HR_API hr_status hr_operator_run(hr_operator *op, hr_tensor *const *inputs, size_t input_count,
                                 hr_tensor **outputs, const hr_request *requests,
                                 size_t output_count);

/* The values of one forward call that its gradients read, and no others. No later call can spoil
 * them: the caller's memory is copied, and a tensor that owns its memory is shared, so that a call
 * which writes to it moves it to new memory. Do not write to such a tensor through hr_tensor_data
 * while it is saved. */
typedef struct hr_saved hr_saved;

/* As hr_operator_run, for training. If *saved is NULL a new state is stored there, which the caller
 * releases; an earlier one is cleared and reused. */
HR_API hr_status hr_operator_forward(hr_operator *op, hr_tensor *const *inputs, size_t input_count,
                                     hr_tensor **outputs, const hr_request *requests,
                                     size_t output_count, hr_saved **saved);

/* Given the gradients of a forward call's outputs (NULL for zero), gives those of its inputs, under
 * a request each. One that is in place is one of `output_grads`. Inputs that are not floats must be
 * skipped. `saved` comes from the same operator, and may be used again. */
HR_API hr_status hr_operator_backward(hr_operator *op, const hr_saved *saved,
                                      hr_tensor *const *output_grads, size_t output_count,
                                      hr_tensor **input_grads, const hr_request *requests,
                                      size_t input_count);

/* Lets go of the tensors that it shares, so that they can be written where they are. */
HR_API void hr_saved_clear(hr_saved *saved);
HR_API void hr_saved_release(hr_saved *saved);

/* The latest call, forward or backward, in the form of hr_context_describe. Release it with
 * hr_text_release. */
HR_API hr_status hr_operator_describe(const hr_operator *op, char **out_json);

/* ---- Building models ------------------------------------------------------------------------- */

/* A graph in the making, of the same operators. A call that fails leaves it usable. */
typedef struct hr_builder hr_builder;
/* A value of that graph. Unlike other results it stays the builder's, and is never released. */
typedef struct hr_value hr_value;

/* A new builder, of an empty graph. */
HR_API hr_status hr_builder_create(hr_builder **out_builder);
HR_API void hr_builder_release(hr_builder *builder);

/* A size of -1 is a dynamic dimension. */
HR_API hr_status hr_builder_add_input(hr_builder *builder, const char *name, hr_kind kind,
                                      hr_dtype dtype, int rank, const int64_t *dims, int lod_levels,
                                      hr_value **out_value);

/* Copies the values. The name may be NULL. */
HR_API hr_status hr_builder_add_constant(hr_builder *builder, const char *name,
                                         const hr_tensor *tensor, hr_value **out_value);

/* The name and the attributes are as for hr_operator_create. */
HR_API hr_status hr_builder_add_operator(hr_builder *builder, const char *name,
                                         const char *attributes, hr_value *const *inputs,
                                         size_t input_count, hr_value **outputs,
                                         size_t output_count);

/* Given the gradients of `outputs` (a NULL array for all ones), adds those of `inputs`. Both may be
 * any float values of the graph, constants included. */
HR_API hr_status hr_builder_add_gradients(hr_builder *builder, hr_value *const *outputs,
                                          hr_value *const *output_grads, size_t output_count,
                                          hr_value *const *inputs, hr_value **input_grads,
                                          size_t input_count);

/* The output carries the LoD that has passed to the value. */
HR_API hr_status hr_builder_add_output(hr_builder *builder, const char *name, hr_value *value);

/* A new model of the inputs and outputs so far, in the order in which they were added. */
HR_API hr_status hr_builder_build(const hr_builder *builder, const hr_options *options,
                                  hr_model **out_model);

/* ---- Training -------------------------------------------------------------------------------- */

/* A copy of a model's parameters, with a loss, an optimizer and all their state. */
typedef struct hr_trainer hr_trainer;

/* A new trainer. The model is left as it is. An operator without a gradient rule is named here.
 * Options:
 *
 *   loss             cross_entropy (default), soft_cross_entropy, binary_cross_entropy, mse, ctc,
 *                    contrastive, next_token, output for a scalar that the graph computes, or
 *                    custom. A final softmax or sigmoid is not applied twice.
 *   loss_output      the output that the loss reads; by default the first
 *   label_smoothing  0 (default) to 1
 *   ignore_label     a label that counts for nothing; -100 by default
 *   class_weights    a number for each class, with commas between; for binary_cross_entropy, the
 *                    weight of each output's positive term
 *   blank            the class of ctc's blank; 0 by default
 *   temperature      what contrastive divides cosines by; 0.05 by default
 *   optimizer        adam (default), adamw or sgd
 *   lr +             the learning rate; 0.001 by default, but less for a deep, trained network
 *                    without batch norm. PATTERN=RATE sets that of some parameters.
 *   momentum         of sgd; 0.9 by default
 *   beta1, beta2     of adam and adamw; 0.9 and 0.999 by default
 *   epsilon          of adam and adamw; 1e-8 by default
 *   weight_decay +   0 by default, and 0.01 for adamw; or PATTERN=DECAY
 *   schedule         constant (default), step or cosine
 *   warmup_steps     updates over which the rate first rises from zero; 0 by default
 *   total_steps      the update at which cosine reaches zero
 *   decay_steps      how many updates make a step of the step schedule
 *   decay            what each of those multiplies the rate by; 0.1 by default
 *   clip_norm        the largest norm of all gradients together; 0 (default) for no limit
 *   accumulate       how many batches make one update; 1 by default
 *   keep_best        off (default) or on: build the model of the best validation
 *   patience         after how many validations in a row without a new best to stop; it turns
 *                    keep_best on
 *   freeze +         a pattern of parameters, by name or by module path, to leave as they are
 *   unfreeze +       a pattern of exceptions to freeze, or of stored values that a notice says are
 *                    taken for constants
 *   reinit +         a pattern of parameters to draw anew
 *   classes          replace the classifier with a new one of this many classes
 *   head             none (default), or first_token, mean, spatial or linear: pool the output so,
 *                    and add a classifier if classes is given
 *   lora +           a pattern of matrix multiplications that get low-rank adapters; all else is
 *                    frozen
 *   lora_rank        8 by default
 *   lora_alpha       an adapter is scaled by this over its rank; 8 by default
 *   batch_norm       train (default) for the batch's statistics, or frozen for the running ones
 *   dropout          on (default) or off
 *   keep_tied +      a pattern of parameters that stay one, where several nodes read them and an
 *                    exporter may have merged them
 *   untie +          a pattern of parameters of which each reader gets its own
 *   free_batch       off (default) or on: make a fixed batch size dynamic, without testing that
 *   seed             of new parameters and of dropout; 0 by default
 *   replica          a number that gives each of several processes its own dropout; 0 by default
 */
HR_API hr_status hr_trainer_create(const hr_model *model, const hr_options *options,
                                   hr_trainer **out_trainer);
HR_API void hr_trainer_release(hr_trainer *trainer);

/* What a batch consists of: the model's inputs, then the labels if the loss has any.
 * docs/reference/losses.md gives their forms. One that is optional may be NULL or absent. */
HR_API size_t hr_trainer_input_count(const hr_trainer *trainer);
/* Borrowed from the trainer, and NULL past the end. */
HR_API const hr_port *hr_trainer_input(const hr_trainer *trainer, size_t index);

/* Runs a batch forward and backward and, unless it is still accumulating, updates the parameters.
 * After a failure, such as a label out of range or HR_NOT_FINITE, all state is as it was before. */
HR_API hr_status hr_trainer_step(hr_trainer *trainer, hr_tensor *const *inputs, size_t input_count);

/* Runs a batch forward as the saved model would, for its metrics alone. */
HR_API hr_status hr_trainer_evaluate(hr_trainer *trainer, hr_tensor *const *inputs,
                                     size_t input_count);

/* With the loss custom, these two make a step. The first gives a new bundle of the model's outputs,
 * or of loss_output alone. Unless `is_training`, it runs as the saved model would, and no backward
 * follows. */
HR_API hr_status hr_trainer_forward(hr_trainer *trainer, hr_tensor *const *inputs,
                                    size_t input_count, bool is_training, hr_bundle **out_outputs);
/* `gradients` are those of the loss by the outputs, under their names; one that is left out is
 * zero. After a failure it may be called again. */
HR_API hr_status hr_trainer_backward(hr_trainer *trainer, const hr_bundle *gradients);

/* Makes the running statistics of batch norm the mean over this batch and the `earlier_batches`
 * that the calls just before were given. Nothing else changes. It calls the gradient hook as a step
 * does. */
HR_API hr_status hr_trainer_refresh_statistics(hr_trainer *trainer, hr_tensor *const *inputs,
                                               size_t input_count, size_t earlier_batches);

/* Replaces the option lr from the next update on. The rates of patterns change in proportion, and
 * the schedule still applies. */
HR_API hr_status hr_trainer_set_learning_rate(hr_trainer *trainer, double rate);

/* Reports a validation's loss, or any figure of which less is better, for the options keep_best and
 * patience. */
HR_API hr_status hr_trainer_record_validation(hr_trainer *trainer, double loss);

/* As hr_context_cancel. */
HR_API void hr_trainer_cancel(hr_trainer *trainer);

typedef enum hr_metric {
    HR_METRIC_LOSS = 0,          /* the latest batch's mean */
    HR_METRIC_LABELS = 1,        /* how many terms that mean has; 1 for a loss that is an output */
    HR_METRIC_CORRECT = 2,       /* how many of those were predicted; NaN without classes */
    HR_METRIC_UPDATES = 3,       /* made so far */
    HR_METRIC_LEARNING_RATE = 4, /* of the latest update */
    HR_METRIC_GRADIENT_NORM = 5, /* of the latest update, before clipping */
    HR_METRIC_BEST_LOSS = 6,     /* of the recorded validations; NaN before the first */
    HR_METRIC_PATIENCE = 7       /* how many more of those may fail to improve; stop at 0 */
} hr_metric;

/* NaN for a metric that this version does not have. */
HR_API double hr_trainer_metric(const hr_trainer *trainer, hr_metric metric);

/* A new bundle of copies of the parameters, frozen ones and running statistics included. */
HR_API hr_status hr_trainer_parameters(const hr_trainer *trainer, hr_bundle **out_bundle);
/* The same of the latest step's gradients, before clipping. An embedding's are sparse rows. */
HR_API hr_status hr_trainer_gradients(const hr_trainer *trainer, hr_bundle **out_bundle);

/* Replaces each of `values` with its sum over all processes, and returns whether it could. */
typedef bool hr_gradient_hook(void *user, float *values, size_t count);

/* Makes the trainer one of several that share each batch. Every step, even a failed or an empty
 * one, calls `hook` once, with the same count in every process, on gradients, running statistics
 * and label counts. All then make the same update, or all fail. `user` stays the caller's, and must
 * last until a NULL hook ends all that or the trainer is released. */
HR_API hr_status hr_trainer_set_gradient_hook(hr_trainer *trainer, hr_gradient_hook *hook,
                                              void *user);

/* Writes all that training has changed as safetensors, along with `note`: UTF-8 text of the
 * caller's, such as its position in the data, or NULL. On failure a file that was at `path` stays
 * whole. */
HR_API hr_status hr_trainer_save_checkpoint(const hr_trainer *trainer, const char *path,
                                            const char *note);
/* Into a trainer of the same parameters and optimizer, which a failure leaves as it was. A file of
 * a later format version is HR_UNSUPPORTED. Unless `out_note` is NULL it receives the note, or "";
 * release it with hr_text_release. */
HR_API hr_status hr_trainer_load_checkpoint(hr_trainer *trainer, const char *path, char **out_note);

/* Sets an entry in the metadata of the models that the trainer builds. Both texts are UTF-8, and a
 * NULL value removes the entry. */
HR_API hr_status hr_trainer_set_metadata(hr_trainer *trainer, const char *key, const char *value);

/* A new model with a copy of the present parameters, or with keep_best of the best, to run or to
 * save. The option output chooses its outputs. */
HR_API hr_status hr_trainer_build(const hr_trainer *trainer, const hr_options *options,
                                  hr_model **out_model);

/* A JSON object: "loss", "optimizer", "classes" (or null), "classifier" (the last layer's "name",
 * "classes" and "trained", or null), "labels" (the name of that input, or null),
 * "running_statistics" (whether steps change any), "options" (the value of each number, switch and
 * choice), "notices", "parameters" (each with "name", "path", "shape", "trained", "lr" and
 * "weight_decay") and "plan", the latest step in the form of hr_context_describe or null. Release
 * it with hr_text_release. */
HR_API hr_status hr_trainer_describe(const hr_trainer *trainer, char **out_json);

/* ---- Quantizing ------------------------------------------------------------------------------ */

/* Makes a model's convolutions, matrix multiplications and large embeddings 8-bit or 4-bit. */
typedef struct hr_quantizer hr_quantizer;

/* A new quantizer, which keeps the model alive and leaves it as it is. Options:
 *
 *   mode          static: activations get fixed ranges from the samples; dynamic: they are measured
 *                 at each run; blocks: weights get a scale per block, as MatMulNBits; auto
 *                 (default): blocks for a language model, or else static if there are samples
 *   bits          8 (default), or 4 for blocks with the sensitive layers in 8 bits
 *   weight_bits   8, or 7 (default), which cannot saturate in any runtime on CPUs without VNNI
 *   per_channel   on (default) or off: whether each output channel has a scale of its own
 *   keep_f32 +    a pattern of nodes to leave in f32; it must match one
 *   error_budget  leave the worst layers in f32 until no output's relative error is above this
 */
HR_API hr_status hr_quantizer_create(hr_model *model, const hr_options *options,
                                     hr_quantizer **out_quantizer);
HR_API void hr_quantizer_release(hr_quantizer *quantizer);

/* Runs one batch of typical inputs, in the model's order, to learn the ranges of its values.
 * A few, drawn at random from all, are copied to measure errors on. */
HR_API hr_status hr_quantizer_add_sample(hr_quantizer *quantizer, hr_tensor *const *inputs,
                                         size_t input_count);

/* A new, quantized model, to run or to save. */
HR_API hr_status hr_quantizer_build(hr_quantizer *quantizer, const hr_options *options,
                                    hr_model **out_model);

/* A JSON object about the latest build: "mode", "samples" (how many batches were added),
 * "int8_share" (of the multiply-adds), "notices", "outputs" (each with "name", "error" and
 * "cosine") and "layers" (worst first, each with "name", "op", "quantized", "error" and, if it is
 * not quantized, "reason"). An error is the root mean square of the difference from f32 over that
 * of the f32 values, or null where it could not be measured. Release it with hr_text_release. */
HR_API hr_status hr_quantizer_describe(const hr_quantizer *quantizer, char **out_json);

#ifdef __cplusplus
}
#endif

#endif
