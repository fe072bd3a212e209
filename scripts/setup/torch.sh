venv torch torch==2.11.0 numpy py-spy
venv frameworks ray==2.61.0 jax==0.10.2 polars==2.2.0
