"""Telling the admin: by their own command, or else by mail as HTCondor's daemons send it."""

import os
import shlex
import shutil
from email.message import EmailMessage

from .. import condor
from ..annex import BadValue, Knob
from .site import Site

_WAIT_S = 20


def tell_admin(site: Site, subject: str, body: str) -> None:
    """An ordinary user's autoscaler sends the admin no mail."""
    config, subject = site.config, " ".join(subject.split())
    if command := config.get(Knob.ALERT_COMMAND):
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise BadValue(f"{Knob.ALERT_COMMAND} cannot be read ({error}): mend its quotes") from None
        condor.run(*words, subject, stdin=body, timeout_s=_WAIT_S)
    elif os.geteuid() == 0 and (admins := config.get("CONDOR_ADMIN", "").replace(",", " ").split()):
        _send_mail(config, admins, f"[HTCondor] {subject}", body)


def _send_mail(config: dict[str, str], admins: list[str], subject: str, body: str) -> None:
    sender, path = config.get("MAIL_FROM"), f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"
    if sendmail := shutil.which(config.get("SENDMAIL", ""), path=path):
        message = EmailMessage()
        message["To"], message["Subject"] = ", ".join(admins), subject
        if sender:
            message["From"] = sender
        message.set_content(body)
        condor.run(sendmail, "-t", "-i", stdin=message.as_string(), timeout_s=_WAIT_S)
    elif mail := shutil.which(config.get("MAIL", ""), path=path):
        condor.run(mail, "-s", subject, *(("-r", sender) if sender else ()), *admins, stdin=body, timeout_s=_WAIT_S)
    else:
        raise BadValue(f"neither SENDMAIL nor MAIL names a program: install one, or set {Knob.ALERT_COMMAND}")
