#!/usr/bin/env bash
# Install jaxqr as a user would, with no extras, and run it from outside the checkout.
#
#     experiments/validity/install.sh python3.11 python3.13
#
# Each Python gets two new environments: one from a wheel, one from a git+file:// URL. Both hold the
# last commit, not the working tree. REPLICATES=4 shortens the study.
set -euo pipefail

repository=$(cd "$(dirname "$0")/../.." && pwd)
pythons=()
for name in "${@:-python3}"; do
    pythons+=("$("$name" -c 'import sys; print(sys.executable)')")
done
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH JAX_COMPILATION_CACHE_DIR

git clone --quiet "$repository" clone
"${pythons[0]}" -m venv builder
builder/bin/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist ./clone
awk '/^```python$/ {inside = 1; next} inside && /^```$/ {exit} inside' clone/README.md >example.py
test -s example.py || { echo "the README has no Python example" >&2; exit 1; }
cp clone/jaxqr/datasets/engel.csv .
rm -rf clone builder

check() (
    python=$1 source=$2
    echo "== $("$python" --version), $source"
    cd "$(mktemp -d "$scratch/run.XXXXXX")"
    export XDG_CACHE_HOME=$PWD/cache MPLBACKEND=Agg
    "$python" -m venv env
    env/bin/pip install --quiet --disable-pip-version-check "$source"
    env/bin/pip list --disable-pip-version-check | grep -E '^jax(lib|qr)? '

    env/bin/python ../example.py
    env/bin/jaxqr fit ../engel.csv "foodexp ~ income" --format csv --plot fit.png | tee fit.csv
    grep -q '^income,0.5,0.560180' fit.csv # R's slope
    test -s fit.png
    env/bin/jaxqr simulate paper --out study ${REPLICATES:+--replicates "$REPLICATES"}
    test "$(wc -l <study/table.csv)" -eq 7
    rm -rf env
)

for python in "${pythons[@]}"; do
    check "$python" "$scratch"/dist/jaxqr-*.whl
    check "$python" "git+file://$repository"
done
echo "Every installation ran."
