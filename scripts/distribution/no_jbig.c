/* Takes the place of libjbig in a wheel. Debian's libtiff links to it, but it is under the GPL and
 * cannot ship. With this, libtiff refuses an image that has JBIG compression, and reads all others.
 * headrace writes no TIFF, so the encoder's functions only have to exist. */

enum { NOT_IMPLEMENTED = 7 << 4 };

const char *jbg_strerror(int error) {
    return "this build of headrace has no JBIG decoder";
}

int jbg_newlen(unsigned char *data, unsigned long size) {
    return NOT_IMPLEMENTED;
}

int jbg_dec_in(void *state, unsigned char *data, unsigned long size, unsigned long *out_used) {
    return NOT_IMPLEMENTED;
}

unsigned long jbg_dec_getsize(const void *state) {
    return 0;
}

unsigned char *jbg_dec_getimage(const void *state, int plane) {
    return 0;
}

void jbg_dec_init(void *state) {}
void jbg_dec_free(void *state) {}
void jbg_enc_init(void *state, ...) {}
void jbg_enc_out(void *state) {}
void jbg_enc_free(void *state) {}
