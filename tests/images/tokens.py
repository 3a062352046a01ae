"""A token service for a real registry."""

import base64
import json
import time
from urllib.parse import parse_qs, urlsplit

import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.images.registries import BASIC


def _encoded(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class TokenService:
    """Issues what the distribution project's token specification describes."""

    def __init__(self, folder):
        self._authority = trustme.CA()
        self._authority.cert_pem.write_to_path(bundle := folder / "tokens.pem")
        self.settings = {"service": "test", "issuer": "test", "rootcertbundle": str(bundle)}

    def respond(self, request):
        [scope] = parse_qs(urlsplit(request.path).query)["scope"]
        login, name = request.headers["Authorization"], scope.split(":")[1]
        if login not in (None, f"Basic {BASIC}"):
            return request.answer(401)
        actions = ["pull"] if login or name.startswith("public/") else []
        certificate = "".join(self._authority.cert_pem.bytes().decode().splitlines()[1:-1])
        claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 300}
        claims["access"] = [{"type": "repository", "name": name, "actions": actions}]
        text = _encoded({"alg": "ES256", "x5c": [certificate]}) + b"." + _encoded(claims)
        key = serialization.load_pem_private_key(self._authority.private_key_pem.bytes(), None)
        numbers = utils.decode_dss_signature(key.sign(text, ec.ECDSA(hashes.SHA256())))
        token = text + b"." + _encoded(b"".join(number.to_bytes(32) for number in numbers))
        return request.answer(200, json.dumps({"token": token.decode()}).encode())
