"""What every certificate has, whichever routine proved it."""

from sensecert.certification.issuing.fields import blank_certificate, issued

__all__ = ["blank_certificate", "issued"]
