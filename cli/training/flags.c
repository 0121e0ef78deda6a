#include "training/flags.h"

static const char *check_fraction(const char *value) {
    double number;
    return parse_numbers(value, &number, 1) == 1 && number > 0 && number < 1
               ? NULL
               : "a number between 0 and 1";
}

const flag_group sample_flags = {
    "Data",
    (const flag_spec[]){
        {"data", "[NAME=]FILE", ".npy, .npz[:ARRAY], CSV, IDX, or a folder of images (repeatable)"},
        {"labels", "FILE", "likewise, or a column of the data; for a folder, its classes or a CSV"},
        {"val-data", "[NAME=]FILE", "data to validate on after each epoch (repeatable)"},
        {"val-labels", "FILE", "its labels"},
        {"val-split", "F", "or set aside this fraction of the data", check_fraction},
        {"epochs", "N", "default: 1", check_count},
        {"batch", "N", "samples to a step, over all MPI ranks; default: 32", check_count},
        {"no-shuffle", NULL, "take the samples in their order"},
        {0},
    }};

const flag_group record_flags = {
    "Results",
    (const flag_spec[]){
        {"out", "OUT.onnx", "where to write the trained model", .letter = 'o'},
        {"log", "FILE", "write a line of JSON for each step and each epoch"},
        {"checkpoint", "FILE", "default: OUT.checkpoint.safetensors"},
        {"checkpoint-every", "N", "steps; default: every minute, besides each epoch", check_count},
        {"list-parameters", NULL, "only show the parameters, and which would be trained"},
        {"resume", NULL, "go on from the checkpoint, if there is one"},
        {0},
    }};

const flag_group loss_flags = {
    "Loss",
    (const flag_spec[]){
        {"loss", "NAME",
         "cross_entropy (default), soft_cross_entropy, binary_cross_entropy, mse, ctc, "
         "contrastive, next_token or output"},
        {"loss-output", "NAME", "the output that the loss reads; default: the first"},
        {"label-smoothing", "F", "from 0 (default) to 1"},
        {"ignore-label", "N", "a label that counts for nothing; default: -100"},
        {"class-weights", "F,F,...", "one for each class, or for each output's positive term"},
        {"blank", "N", "the class of ctc's blank; default: 0"},
        {"temperature", "F", "what contrastive divides cosines by; default: 0.05"},
        {0},
    },
    .are_options = true};

const flag_group optimizer_flags = {
    "Optimiser",
    (const flag_spec[]){
        {"optimizer", "NAME", "adam (default), adamw or sgd"},
        {"lr", "[PATTERN=]F", "the learning rate (repeatable); default: 0.001, or less by a note"},
        {"momentum", "F", "of sgd; default: 0.9"},
        {"beta1", "F", "of adam and adamw; default: 0.9"},
        {"beta2", "F", "default: 0.999"},
        {"epsilon", "F", "default: 1e-8"},
        {"weight-decay", "[PATTERN=]F", "likewise (repeatable); default: 0, or 0.01 for adamw"},
        {"schedule", "NAME", "constant (default), step or cosine"},
        {"warmup-steps", "N", "updates over which the rate first rises from zero"},
        {"total-steps", "N", "the update at which cosine reaches zero; default: the last"},
        {"decay-steps", "N", "updates between the decays of step; default: an epoch's"},
        {"decay", "F", "what step multiplies the rate by; default: 0.1"},
        {"clip-norm", "F", "the largest norm of all gradients together"},
        {"accumulate", "N", "batches to an update; default: 1"},
        {"keep-best", NULL, "write the model of the epoch with the least validation loss"},
        {"patience", "N", "likewise, and stop after this many epochs without a new best"},
        {0},
    },
    .are_options = true};

const flag_group parameter_flags = {
    "Parameters (a PATTERN has the wildcards * and ?, and is repeatable)",
    (const flag_spec[]){
        {"freeze", "PATTERN", "leave these as they are"},
        {"unfreeze", "PATTERN", "exceptions to --freeze, or values that were taken for constants"},
        {"reinit", "PATTERN", "draw these anew"},
        {"keep-tied", "PATTERN", "these stay one parameter, though several nodes read them"},
        {"untie", "PATTERN", "each node that reads one of these gets its own"},
        {"classes", "N", "replace the classifier with a new one; default: as a folder needs"},
        {"head", "KIND",
         "pool the output, before any classes: first_token, mean, spatial or linear"},
        {"lora", "PATTERN", "train low-rank adapters of these matrix multiplications alone"},
        {"lora-rank", "N", "default: 8"},
        {"lora-alpha", "F", "adapters are scaled by this over the rank; default: 8"},
        {"free-batch", NULL, "make a fixed batch size dynamic, without testing that it works"},
        {"batch-norm", "MODE", "train (default), or frozen for the running statistics"},
        {"no-dropout", NULL, "turn dropout off"},
        {"seed", "N", "of shuffling, new parameters and dropout; default: 0"},
        {"check", NULL, "compare every fast kernel with its reference kernel (slow)"},
        {0},
    },
    .are_options = true};
