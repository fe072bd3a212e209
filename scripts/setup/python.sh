# Every supported interpreter, with its headers, and one that is too old.
for version in 3.7 3.8 3.9 3.10 3.11 3.12 3.13 3.14 3.15; do
  conda_forge "python-$version" "python=$version"
done
for version in 3.13 3.14; do
  conda_forge "python-${version}t" "python-freethreading=$version"
done
# Debian's is static, stripped and not position-independent.
debian python3 python3-dev
debian libabsl-dev
venv hangs filelock urllib3 uvloop
