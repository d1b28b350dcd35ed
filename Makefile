# `make` only builds. `make demo` and `make test` first install whatever they lack.
BUILD ?= build

.PHONY: all clean

all:
	cmake -S . -B $(BUILD)
	cmake --build $(BUILD) --parallel $(shell nproc) --target convoy convoy_static

clean:
	rm -rf $(BUILD)
