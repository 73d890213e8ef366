# Short names for the usual jobs. The build itself is CMake's.

.PHONY: peers

peers:
	@command -v micromamba >/dev/null || { \
	  echo "make peers needs micromamba on PATH: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; \
	  exit 1; }
	micromamba create -y -p $(CURDIR)/.peers -c conda-forge 'onednn>=3.13=*omp*'
