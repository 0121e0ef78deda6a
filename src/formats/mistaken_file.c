#include "formats/mistaken_file.h"

#include <string.h>
#include <strings.h>

#include "base/integer.h"
#include "base/text.h"
#include "formats/files.h"
#include "formats/tensors/safetensors.h"

static const char html[] = "an HTML page (a download link may have led to a web page)";

static const char pickle[] = "a Python pickle (such as a PyTorch or Paddle checkpoint)";

static const struct {
    size_t offset;
    const char *start, *name;
} signatures[] = {
    {0, "version https://git-lfs", "a Git LFS pointer (`git lfs pull` fetches the real file)"},
    {0, "/annex/objects/", "a git-annex pointer"},
    {0, "<!doctype html", html},
    {0, "<html", html},
    {0, "<head", html},
    {0, "<!--", html},
    {0, "<?xml", "an XML document"},
    {0, "PK\3\4", "a zip archive (such as a PyTorch checkpoint or .npz)"},
    {0, "\x1f\x8b", "a gzip archive"},
    {257, "ustar", "a tar archive"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x89PNG", "a PNG image"},
    {0, "\xff\xd8\xff", "a JPEG image"},
    {0, "\x89HDF", "an HDF5 file"},
    {0, "GGUF", "a GGUF file"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "a model in ONNX Runtime's own format"},
    {0, "\x80\x02", pickle},
    {0, "\x80\x03", pickle},
    {0, "\x80\x04", pickle},
    {0, "\x80\x05", pickle},
};

static bool has_at(const hr_buffer *file, size_t offset, const char *text) {
    size_t length = strlen(text);
    return offset + length <= file->size &&
           strncasecmp((const char *)file->data + offset, text, length) == 0;
}

const char *hr_name_mistaken_file(const hr_buffer *file) {
    if (!file->size) return "empty";
    if (hr_safetensors_matches(file)) return "a safetensors file, which holds weights but no graph";
    size_t first_word = hr_text_start(file);
    for (int i = 0; i < HR_COUNT_OF(signatures); i++) {
        bool is_markup = *signatures[i].start == '<';
        if (has_at(file, is_markup ? first_word : signatures[i].offset, signatures[i].start))
            return signatures[i].name;
    }
    return hr_text_is_plausible(file->data, file->size) ? "text" : NULL;
}
