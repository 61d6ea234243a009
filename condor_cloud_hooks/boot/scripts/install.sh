# Installs what the image lacks. HTCondor is masked meanwhile, so that it first starts with the drop-ins.
[ -e "/etc/condor/config.d/50-cloud-annex-$FIRST_ROLE.conf" ] && exit 0

fail() {
  echo "$ENDING$1" >/dev/console
  systemctl poweroff --no-block
  exit 1
}
last_words() { tail -n 2 /var/log/condor-cloud-install.log | tr '\n' ' '; }
retry() { for pause in 2 10 30; do "$@" && return; sleep "$pause"; done; "$@"; }
add() { DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120 install -y --no-install-recommends "$@"; }
packages() { apt-get update && add $PACKAGES; }
exec >/var/log/condor-cloud-install.log 2>&1
umask 022

command -v apt-get || fail "the image has neither the hooks nor apt: bake the hooks into it"
systemctl mask condor
retry packages || fail "packages could not be installed; does the subnet reach the internet? $(last_words)"
# Debian 13's own archive has no Apptainer, but the user's cloud-config may have added a source that does.
[ "$FIRST_ROLE" != node ] || add apptainer || echo "Apptainer is not available, so container jobs will not match."

retry sh -c "$DOWNLOAD" download "/run/$WHEEL" || fail "$STORAGE could not be read: $(last_words)"
echo "$SHA256  /run/$WHEEL" | sha256sum --check || fail "the build in $STORAGE is not the one that was launched"

{
  python3 -m venv --system-site-packages /opt/condor-cloud &&
    /opt/condor-cloud/bin/pip install --no-index --no-deps "/run/$WHEEL" &&
    printf '%s\n' "$CONFIG" >/etc/condor/config.d/40-cloud-annex-launch.conf &&
    /opt/condor-cloud/bin/condor_cloud install $ROLES
} || fail "the hooks could not be installed: $(last_words)"
systemctl unmask condor
