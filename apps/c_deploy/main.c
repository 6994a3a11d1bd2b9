/* Runs a compiled model from plain C, with no runtime library:
 *
 *   tvmc compile model.onnx -o model.tar && tar xf model.tar
 *   cc -I. main.c -L. -l:mod.so -Wl,-rpath,'$ORIGIN' -o run_model
 *   ./run_model image.bin 2,1,8,8
 *
 * Each input is a file of raw elements, followed by its shape if that is dynamic. The outputs go
 * to output_0.bin, output_1.bin, ... */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "mod.h"

enum { kMaxRank = 32 };

static void exit_with_error(const char* subject, const char* problem) {
  fprintf(stderr, "Error: %s%s\n", subject, problem);
  exit(1);
}

static TensmithInput read_input(const char* path) {
  FILE* file = fopen(path, "rb");
  const long bytes = file != NULL && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  void* data = bytes >= 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc(bytes + 1UL) : NULL;
  if (data == NULL || fread(data, 1, bytes, file) != (size_t)bytes)
    exit_with_error(path, " cannot be read");
  fclose(file);
  return (TensmithInput){.data = data, .bytes = bytes};
}

static int is_dynamic(const TensmithTensorInfo* info) {
  for (size_t axis = 0; axis < info->rank; ++axis) {
    if (info->shape[axis] < 0) return 1;
  }
  return 0;
}

static void parse_shape(char* text, const TensmithTensorInfo* info, int64_t* shape) {
  for (size_t axis = 0; axis < info->rank; ++axis) {
    char* end = text;
    if (text != NULL) shape[axis] = strtoll(text, &end, 10);
    if (end == text || *end != (axis + 1 < info->rank ? ',' : '\0'))
      exit_with_error(info->name,
                      " needs a shape after its file: comma-separated sizes, one for each axis");
    text = end + 1;
  }
}

static void write_output(int output_index, const TensmithOutput* output) {
  char path[32];
  snprintf(path, sizeof path, "output_%d.bin", output_index);
  FILE* file = fopen(path, "wb");
  if (file == NULL || fwrite(output->data, 1, output->bytes, file) != output->bytes ||
      fclose(file) != 0)
    exit_with_error(path, " cannot be written");

  const TensmithTensorInfo* info = &default_model_outputs[output_index];
  printf("%s: %s[", path, info->dtype);
  for (size_t axis = 0; axis < info->rank; ++axis)
    printf("%s%" PRId64, axis > 0 ? ", " : "", output->shape[axis]);
  puts("]");
}

int main(int argc, char** argv) {
  /* One extra element each, since C has no zero-length arrays. */
  static int64_t input_shapes[default_model_input_count + 1][kMaxRank];
  static int64_t output_shapes[default_model_output_count + 1][kMaxRank];
  TensmithInput inputs[default_model_input_count + 1];
  TensmithOutput outputs[default_model_output_count + 1];

  int argument_index = 1;
  for (int i = 0; i < default_model_input_count; ++i) {
    const TensmithTensorInfo* info = &default_model_inputs[i];
    if (argument_index == argc) exit_with_error(info->name, " needs a file");
    inputs[i] = read_input(argv[argument_index++]);
    if (!is_dynamic(info)) continue;
    parse_shape(argv[argument_index++], info, input_shapes[i]);
    inputs[i].shape = input_shapes[i];
  }
  if (argument_index < argc) exit_with_error(argv[argument_index], " is an unexpected argument");
  /* With a null `data`, the model allocates each output. */
  for (int i = 0; i < default_model_output_count; ++i)
    outputs[i] = (TensmithOutput){.shape = output_shapes[i]};

  TensmithMessage error;
  TensmithSession* session = default_model_open(0, &error);
  if (session == NULL || default_model_run(session, inputs, outputs, &error) != 0)
    exit_with_error(error.text, "");
  default_model_close(session);

  for (int i = 0; i < default_model_output_count; ++i) {
    write_output(i, &outputs[i]);
    free(outputs[i].data);
  }
  for (int i = 0; i < default_model_input_count; ++i) free((void*)inputs[i].data);
  return 0;
}
