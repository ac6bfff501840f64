#!/usr/bin/env bash
# Usage: scripts/setup.sh NEED...
# Installs what is missing with apt, after asking if there is a terminal. Otherwise says what to install.
set -euo pipefail

missing=()
packages=()
apt_can_help=true

# lacks DESCRIPTION [APT_PACKAGE...]
lacks() {
  missing+=("$1")
  shift
  if (($#)); then packages+=("$@"); else apt_can_help=false; fi
}

has() { PATH="$PATH:/usr/sbin" command -v "$1" >/dev/null; }

# The same places as test/stack looks in.
has_postgres() {
  [[ -n ${TEST_POSTGRES_BIN:-}${TEST_POSTGRES_VERSION:-} ]] && return
  for server in postgres {/usr/lib/postgresql/,/usr/pgsql-,/opt/homebrew/opt/postgresql,/usr/local/opt/postgresql}*/bin/postgres; do
    [[ $("$server" --version 2>/dev/null) =~ \)\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 14)) && return
  done
  return 1
}

has_java() {
  [[ $(javac -version 2>&1) =~ javac\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 17))
}

# test/stack looks here too.
prometheus_dir=${XDG_CACHE_HOME:-$HOME/.cache}/cdcrelay/prometheus

has_prometheus() {
  PATH="$PATH:$prometheus_dir/usr/bin" hash prometheus promtool 2>/dev/null
}

# Installing the package would start a service, so it is only unpacked. Later releases have promtool apart.
unpack_prometheus() (
  has apt-get && mkdir -p "$prometheus_dir" && cd "$prometheus_dir" || return
  echo "Unpacking Prometheus into $prometheus_dir" >&2
  apt-get download -qq prometheus || { as_root apt-get update -qq && apt-get download -qq prometheus; } || return
  dpkg-deb -x prometheus_*.deb .
  [[ -x usr/bin/promtool ]] || { apt-get download -qq promtool && dpkg-deb -x promtool_*.deb .; }
  rm -f ./*.deb
  has_prometheus
)

# test/e2e looks here too.
asyncapi_dir=${XDG_CACHE_HOME:-$HOME/.cache}/cdcrelay/asyncapi
asyncapi_parser=@asyncapi/parser@3.6.3

install_asyncapi() {
  [[ -f $asyncapi_dir/installed && $(<"$asyncapi_dir/installed") == "$asyncapi_parser" ]] && return
  echo "Fetching $asyncapi_parser into $asyncapi_dir" >&2
  mkdir -p "$asyncapi_dir" &&
    npm install --prefix "$asyncapi_dir" --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel error "$asyncapi_parser" >&2 &&
    echo "$asyncapi_parser" >"$asyncapi_dir/installed"
}

# test/stack looks here too.
rabbitmq_dir=${XDG_CACHE_HOME:-$HOME/.cache}/cdcrelay/rabbitmq
rabbitmq_package=rabbitmq-server=4.2.5

# Debian's package is too old, and would start a service.
install_rabbitmq() {
  [[ -f $rabbitmq_dir/installed && $(<"$rabbitmq_dir/installed") == "$rabbitmq_package" ]] && return
  has micromamba || return
  echo "Fetching $rabbitmq_package into $rabbitmq_dir" >&2
  rm -rf "$rabbitmq_dir" &&
    micromamba create --yes --quiet --prefix "$rabbitmq_dir" --override-channels --channel conda-forge "$rabbitmq_package" >&2 &&
    echo "$rabbitmq_package" >"$rabbitmq_dir/installed"
}

check() {
  missing=() packages=()
  for need in "$@"; do
    case $need in
      go) has go || lacks "Go 1.26 or later (https://go.dev/dl)" ;;
      cc) has cc || lacks "a C compiler, for Go's race detector" gcc libc6-dev ;;
      postgres) has_postgres || lacks "the PostgreSQL server, 14 or later (or set TEST_POSTGRES_BIN to its bin folder)" postgresql ;;
      pgbouncer) has pgbouncer || lacks "PgBouncer" pgbouncer ;;
      chromium) has chromium || has chromium-browser || has google-chrome || [[ -d "/Applications/Google Chrome.app" ]] || lacks "Chromium or Chrome, to test the console" chromium ;;
      prometheus) has_prometheus || unpack_prometheus || lacks "prometheus and promtool (https://prometheus.io/download)" ;;
      micromamba) has micromamba || lacks "micromamba (https://mamba.readthedocs.io), to fetch from conda-forge" ;;
      rabbitmq) install_rabbitmq || lacks "micromamba (https://mamba.readthedocs.io), and with it $rabbitmq_package from conda-forge" ;;
      systemd) has systemd-analyze || lacks "systemd-analyze, to check the unit" systemd ;;
      asyncapi)
        if has node && has npm; then
          install_asyncapi || lacks "$asyncapi_parser, which npm could not fetch"
        else
          lacks "Node.js 18 or later and npm, to check AsyncAPI documents" nodejs npm
        fi
        ;;
      registry)
        has micromamba || lacks "micromamba (https://mamba.readthedocs.io), to fetch Java 21 for the schema registry"
        python3 -c 'import ensurepip, venv' 2>/dev/null || lacks "Python 3.10 or later with venv, to run Confluent's deserializers" python3 python3-venv
        ;;
      kafka)
        has_java || lacks "a JDK, 17 or later, to run Kafka" default-jdk-headless
        has mvn || lacks "Maven, to fetch Kafka" maven
        ;;
      *)
        echo "setup.sh: unknown need '$need'" >&2
        exit 2
        ;;
    esac
  done
}

agreed() {
  [[ -t 0 ]] || return 0
  read -r -p "Run apt-get install ${packages[*]}? apt may also start them as system services. [y/N] " answer
  [[ $answer == [yY]* ]]
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

check "$@"
((${#missing[@]})) || exit 0

if $apt_can_help && has apt-get && agreed; then
  echo "Installing ${packages[*]}" >&2
  # A failure shows in the second check, which says what is still missing.
  as_root apt-get update -qq || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null || true
  check "$@"
  ((${#missing[@]})) || exit 0
fi

echo "Install these, then run the command again:" >&2
printf '  - %s\n' "${missing[@]}" >&2
exit 1
