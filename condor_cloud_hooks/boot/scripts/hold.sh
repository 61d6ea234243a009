# Keeps HTCondor from starting until the user's own user data has worked. A baked image would start it meanwhile.
# The dead-man timer waits too, or it would take a long set-up for a dead node. The boot limit covers that time.
for unit in condor condor-cloud-deadman; do
  mkdir -p "/run/systemd/system/$unit.service.d"
  printf '[Unit]\nConditionPathExists=%s\n' "$DONE_MARK" >"/run/systemd/system/$unit.service.d/user-data.conf"
done
systemctl daemon-reload

printf '%s' "$CHECK" >/run/condor-cloud-user-data-check.py
# Without a description systemd would print the command on the console, where it would read as an ending.
systemd-run --no-block --unit=condor-cloud-user-data --description='Check of the user data' \
  --property=After=cloud-final.service python3 -I /run/condor-cloud-user-data-check.py "$DONE_MARK" "$ENDING"
