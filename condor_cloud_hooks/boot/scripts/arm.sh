# cloud-init's first act on every boot: a power-off that only a registered node, or a running pool host, escapes.
# With default dependencies the timer would wait for the boot, which waits for this script.
# Without a description systemd would print the command on the console, where it would read as an ending.
systemd-run --no-block --unit=condor-cloud-boot-limit --on-active="$BOOT_LIMIT_S" --timer-property=AccuracySec=1s \
  --timer-property=DefaultDependencies=no --property=DefaultDependencies=no --description='Boot limit' \
  sh -c "$BOOTED || { echo '${ENDING}not up $BOOT_LIMIT_S s after its boot' >/dev/console; systemctl poweroff --force; }"

# An unattended upgrade restarts HTCondor under running jobs, and holds apt's lock at boot.
systemctl mask apt-daily.timer apt-daily-upgrade.timer unattended-upgrades.service
if [ -d /etc/apt/apt.conf.d ]; then echo 'APT::Periodic::Enable "0";' >/etc/apt/apt.conf.d/99condor-cloud; fi
