"""Where the single file's Python starts."""

import os
import sys

from sandbin.cli.main import main

# The bundle's libraries are found by now, and the host's own programs must not load them.
os.environ.pop("LD_LIBRARY_PATH", None)
if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
    os.environ["LD_LIBRARY_PATH"] = original
os.environ["PYINSTALLER_RESET_ENVIRONMENT"] = "1"  # so a sandbin that this one starts finds them

# OpenSSL looks for authorities where the building host kept them.
for bundle in ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"):
    if os.path.exists(bundle):
        os.environ.setdefault("SSL_CERT_FILE", bundle)

sys.exit(main())
