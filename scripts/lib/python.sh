# Sourced by the scripts, after install.sh: Python packages, in environments of their own.

# Two real programs that crash at exit, for the corpus and for the packages' tests.
crashing_programs=(halide==21.0.0 pyopencl==2026.1.5)
# What the tests of `pytest --lastcall` run it with.
pytest_tools=(coverage pytest pytest-rerunfailures)

# python_environment NAME PACKAGE...: installs the packages in the user's cache, and prints where.
python_environment() {
    local environment=$cache/$1
    shift
    if [[ ! -x $environment/bin/pip ]]; then
        want python3-venv python3 -c 'import ensurepip'
        install_missing && python3 -m venv "$environment" || return
    fi
    "$environment/bin/pip" install --quiet --disable-pip-version-check "$@" >&2 || return
    echo "$environment"
}
