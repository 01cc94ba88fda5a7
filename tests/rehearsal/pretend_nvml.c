/* The calls by which vLLM, Ray and PyTorch learn of a card without asking CUDA.
   COUNT, NAME, DRIVER, MAJOR, MINOR, TOTAL_MIB and USED_MIB come from the compiler's command. */
#include <stdint.h>
#include <stdio.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2 };

int nvmlInit(void) { return SUCCESS; }
int nvmlInit_v2(void) { return SUCCESS; }
int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "the pretend card does not answer this"; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
  snprintf(text, size, "%s", DRIVER);
  return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = COUNT;
  return SUCCESS;
}

/* A handle is the card's index plus one, so that none is a null pointer. */
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *handle) {
  *handle = index + 1;
  return index < COUNT ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetName(uintptr_t handle, char *text, unsigned size) {
  snprintf(text, size, "%s", NAME);
  return SUCCESS;
}

int nvmlDeviceGetUUID(uintptr_t handle, char *text, unsigned size) {
  snprintf(text, size, "GPU-%08u-pretend", (unsigned)handle - 1);
  return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t handle, int *major, int *minor) {
  *major = MAJOR;
  *minor = MINOR;
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(uintptr_t handle, unsigned long long total_free_used[3]) {
  total_free_used[0] = (unsigned long long)TOTAL_MIB << 20;
  total_free_used[2] = (unsigned long long)USED_MIB << 20;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return SUCCESS;
}
