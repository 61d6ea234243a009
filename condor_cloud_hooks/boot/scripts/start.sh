# After the user's own scripts. If there are any, hold.sh puts the start off until they are known to have worked.
[ -e "/etc/condor/config.d/50-cloud-annex-$FIRST_ROLE.conf" ] || exit 1
systemctl enable condor
systemctl start --no-block condor
