"""What condor_master runs beside HTCondor's own daemons."""
