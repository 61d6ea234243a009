"""Makes a drop-in's settings hold where the site has set a knob for one daemon. Pure.

HTCondor prefers LOCALNAME.KNOB and DAEMON.KNOB to KNOB, so a plain assignment would be passed over in silence.
"""

import re

_ASSIGNMENT = re.compile(r"^( *)(\w+) *= *((?:.*\\\n)*.*)$", re.MULTILINE)
# In a daemon, $(KNOB) is the form that the daemon prefers. A form that is set to nothing counts as not defined.
_IN_THE_PREFERRED_FORM = """\
if defined $(LOCALNAME).{knob}
  $(LOCALNAME).{knob} = {value}
elif defined $(SUBSYSTEM).{knob}
  $(SUBSYSTEM).{knob} = {value}
else
  {knob} = {value}
  if ! defined {knob}
    $(LOCALNAME).{knob} = {value}
  endif
endif"""


def cover_daemon_forms(config: str) -> str:
    """Rewrites each assignment to one of HTCondor's knobs, so that it sets the form that is in force."""

    def rewrite(assignment: re.Match[str]) -> str:
        indent, knob, value = assignment.groups()
        # What is not named as a knob, or has our name in it, is ours alone.
        is_htcondors = f"$({knob}" in value or (knob.isupper() and "CLOUD" not in knob)
        if "CLOUD_ANNEX" in knob or not is_htcondors:
            return assignment[0]
        lines = _IN_THE_PREFERRED_FORM.splitlines()
        return "\n".join(indent + line.format(knob=knob, value=value) for line in lines)

    return _ASSIGNMENT.sub(rewrite, config)
