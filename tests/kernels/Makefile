# Builds and runs the kernels' self-test with only a C compiler and the CUDA Toolkit:
#     make -j -C tests/kernels
# With no GPU it says that it skipped, and why. ARCH is a compute capability, such as 90.

ROOT := ../..
OUT ?= $(ROOT)/build/standalone
NVCC ?= nvcc
ARCH ?= 80
CFLAGS ?= -O2
C_COMMAND = $(CC) -std=c11 -D_GNU_SOURCE -I$(ROOT) $(CFLAGS)

HEADERS := $(wildcard *.h $(ROOT)/kernels/*.h $(ROOT)/kernels/*/*.h $(ROOT)/kernels/*/*.cuh)
PORTABLE_SOURCES := $(filter-out %onednn.c %onednn_pack.c %winograd.c,$(wildcard $(ROOT)/kernels/cpu/*.c))
CUDA_OBJECTS := $(patsubst $(ROOT)/kernels/cuda/%.cu,$(OUT)/%.o,$(wildcard $(ROOT)/kernels/cuda/*.cu))

.PHONY: check
check: $(OUT)/selftest $(OUT)/quantd-cpu-portable.so $(OUT)/quantd-cuda.so
	$(OUT)/selftest cuda || test $$? -eq 77

$(OUT):
	mkdir -p $@

$(OUT)/selftest: selftest.c open.c $(ROOT)/kernels/module.c \
		$(wildcard $(ROOT)/kernels/selftest/*.c) $(HEADERS) | $(OUT)
	$(C_COMMAND) $(filter %.c,$^) -o $@ -ldl -lm

$(OUT)/quantd-cpu-portable.so: blas.c $(PORTABLE_SOURCES) $(HEADERS) | $(OUT)
	$(C_COMMAND) -shared -fPIC -fvisibility=hidden -fopenmp $(filter %.c,$^) -o $@ -lm

$(OUT)/%.o: $(ROOT)/kernels/cuda/%.cu $(HEADERS) | $(OUT)
	$(NVCC) -arch=sm_$(ARCH) -std=c++20 -O3 --extended-lambda \
		-Xcompiler=-fPIC,-fvisibility=hidden -I$(ROOT) -c $< -o $@

$(OUT)/quantd-cuda.so: $(CUDA_OBJECTS)
	$(NVCC) -arch=sm_$(ARCH) -shared $^ -o $@ -lcublas -lcublasLt -lcusolver \
		-Xlinker=-rpath,$(dir $(realpath $(shell command -v $(NVCC))))../lib64
