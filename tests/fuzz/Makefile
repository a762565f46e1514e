# For tools/fuzz.sh, from the repository's root: `make -f tests/fuzz/Makefile OUT=DIR DIR/TARGET`.
# It is apart from meson since it takes another compiler, and only the parsers' sources.
CC = clang-14
PACKAGES = jansson libarchive libcrypto libpcre2-8 libutf8proc
SANITIZE = -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
CFLAGS := -std=c11 -O1 -gline-tables-only -ffunction-sections -MMD -I. -D_GNU_SOURCE \
          -Dmmap=guarded_mmap -Dmunmap=guarded_munmap $(shell pkg-config --cflags $(PACKAGES))
LDLIBS := -lm -lcsv $(shell pkg-config --libs $(PACKAGES))

# The built-in text is embedded by meson, and no parser needs it.
objects = $(patsubst %.c,$(OUT)/%.o,$(filter-out core/text/builtin.c,$(wildcard $(1:=.c))))
COMMON = tests/fuzz/mutate tests/fuzz/support core/base/error core/base/file core/base/json \
         core/base/memory core/base/thread core/base/json_limits core/base/view
TEXT = core/base/hash core/base/lines core/base/warning core/text/* core/text/formats/* core/text/tokenizer/*
MODEL = core/checkpoint/* core/device/device core/device/turns core/model/* core/model/*/*

$(OUT)/corpus: $(call objects,$(TEXT))
$(OUT)/range: $(call objects,api/range)
$(OUT)/safetensors: $(call objects,$(MODEL) core/base/model_files)
$(OUT)/template: $(call objects,core/text/template/* $(TEXT))
$(OUT)/tokenizer: $(call objects,$(TEXT))
$(OUT)/tus: $(call objects,api/checksum api/tus_metadata api/uploads core/base/hash core/base/labels)

# What a target never calls is dropped, and so are the symbols that only it needs.
$(OUT)/%: $(call objects,$(COMMON)) $(OUT)/tests/fuzz/%.o
	$(CC) $(SANITIZE) -Wl,--gc-sections,-z,start-stop-gc -o $@ $^ $(LDLIBS)

# Its edges are not the parsers'.
$(OUT)/tests/fuzz/mutate.o: SANITIZE = -fsanitize=address

$(OUT)/%.o: %.c tests/fuzz/Makefile
	mkdir -p $(@D)
	$(CC) $(SANITIZE) $(CFLAGS) -c -o $@ $<

.SECONDARY:
-include $(shell find $(OUT) -name '*.d')
