#!/bin/sh
# Installs the Debian or Ubuntu packages that the test cloud needs, if any is missing.
set -eu
missing=
# It fetches the S3 server from conda-forge.
command -v micromamba >/dev/null || missing=" micromamba"
command -v chromium >/dev/null || missing="$missing chromium"
for package in debian-archive-keyring iproute2 mmdebstrap nftables procps python3-venv time util-linux; do
  dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
if [ -n "$missing" ]; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  echo "Installing$missing${sudo:+ with sudo}"
  $sudo apt-get update -qq || true  # One stale source of the machine's should not stop this.
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing ||
    { echo "If apt has no micromamba here, put one on root's PATH by its own instructions, and run make again."; exit 1; }
fi
python3 -c 'import sys; sys.exit(0 if sys.version_info >= (3, 15) else "Python 3.15 or later is needed, as python3.")'
