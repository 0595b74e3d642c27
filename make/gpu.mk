.PHONY: gpu-check gpu-compile

# gpu-check installs nothing: it takes the first of these that exists.
GPU_PYTHON ?= $(firstword $(wildcard $(PYTHON)) $(BOOTSTRAP))
OLDEST_TRITON := build/triton-3.6

gpu-check: ## Prove and measure the kernels on a GPU, in nine minutes (GPU_ARGS="--out DIR")
	$(GPU_PYTHON) -m bench.gpu $(GPU_ARGS)

$(OLDEST_TRITON): | $(READY)
	$(PIP) install --no-deps --target $@ triton==3.6.0

gpu-compile: $(READY) $(OLDEST_TRITON) ## Compile every kernel variant and tile, without a GPU
	$(PYTHON) -m tests.gpu.matrix sm_90 sm_86 gfx942
	PYTHONPATH=$(OLDEST_TRITON) $(PYTHON) -m tests.gpu.matrix sm_90 sm_86
