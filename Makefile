# A thin front for CMake, Ninja and scripts/.

BUILD ?= build
JOBS ?= $(shell nproc)

# $(call build,FOLDER,CMAKE OPTIONS)
build = cmake -S . -B $(1) -G Ninja --log-level=WARNING $(2) >/dev/null && ninja -C $(1) -j$(JOBS)

.PHONY: all suites clean

all:
	@$(call build,$(BUILD))

# Also the tests, benchmarks and examples; then `ctest --test-dir build -R NAME` runs one test.
suites:
	@$(call build,$(BUILD),-DADVERB_TESTS=ON)

clean:
	rm -rf $(BUILD)
