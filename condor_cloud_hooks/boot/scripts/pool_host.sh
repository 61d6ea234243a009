# A pool host stops itself at its lease's end.
systemd-run --no-block --unit=condor-cloud-pool-host-lease --on-calendar='*:*:0/20' --timer-property=AccuracySec=1s \
  --timer-property=DefaultDependencies=no \
  sh -c '[ ! -x /opt/condor-cloud/bin/python ] || /opt/condor-cloud/bin/python -I -m condor_cloud_hooks.node.pool_host'
