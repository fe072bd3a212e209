venv torch torch==2.11.0 numpy py-spy
