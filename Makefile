# Each target sets up the virtual environment that it needs. Without make, see the README.
PYTHON ?= python3
CUDA ?= cuda13

.PHONY: demo test lint lab notebooks test-system test-peers test-gpu bench

demo: .venv-demo/ready
	.venv-demo/bin/python -m minirnn demo

test: .venv/test
	.venv/bin/python -m pytest -q -n 2

lint: .venv/dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

lab: .venv/notebooks
	.venv/bin/jupyter lab --allow-root notebooks

notebooks: .venv/dev
	.venv/bin/python scripts/run_notebooks.py

# The notebooks and the docs' examples (today's and the first release's), the wheel, and the stepper in Chromium.
test-system: .venv/dev
	.venv/bin/python -m pytest -q -n 2 tests/system

# Comparisons with PyTorch, Keras, TensorFlow, ONNX Runtime and CuPy's signatures.
test-peers: .venv-peers/ready
	.venv-peers/bin/python -m pytest -q -n 2 tests/peers

test-gpu: .venv-gpu/ready
	MINIRNN_TEST_DEVICE=cuda .venv-gpu/bin/python -m pytest -q $(addprefix tests/,core train fuse interop check explain cli gpu)
	.venv-gpu/bin/python benchmarks/speed.py --device cuda

bench: .venv-peers/ready
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-peers/bin/python benchmarks/speed.py
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-peers/bin/python benchmarks/scaling.py

define install
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(1)
	touch $@
endef

.venv/test .venv/dev .venv/notebooks: pyproject.toml
	$(call install,-e ".[$(@F)]")

.venv-demo/ready: pyproject.toml
	$(call install,-e .)

.venv-peers/ready: pyproject.toml
	$(call install,-e ".[test]" -e ".[peers]")

.venv-gpu/ready: pyproject.toml
	$(call install,-e ".[test]" -e ".[$(CUDA)]" torch)
