"""An ordinary certificate authority, run with the `openssl` command."""

import subprocess

_CONFIG = """
[ca]
default_ca = own
[own]
database = index.txt
new_certs_dir = .
rand_serial = yes
certificate = own.pem
private_key = own.key
default_md = sha256
default_days = 30
default_crl_days = 30
policy = any
unique_subject = no
copy_extensions = copy
[any]
commonName = supplied
"""
_AUTHORITY = "basicConstraints=critical,CA:true", "keyUsage=keyCertSign,cRLSign"
LOOPBACK = "subjectAltName=DNS:localhost,IP:127.0.0.1"


class OpenSslAuthority:
    def __init__(self, folder, parent=None):
        folder.mkdir()
        self.folder, self.certificate = folder, folder / "own.pem"
        (folder / "ca.cnf").write_text(_CONFIG)
        (folder / "index.txt").touch()
        if parent:
            parent.issue(folder / "own", folder.name, *_AUTHORITY)
        else:
            self._request(
                folder / "own", folder.name, _AUTHORITY[1:], "-x509", "-days", "90", "-out", "own.pem"
            )

    def issue(self, stem, name, *extensions):
        """Writes STEM.pem and STEM.key."""
        self._request(stem, name, extensions, "-out", "request.csr")
        self._run("ca", "-config", "ca.cnf", "-batch", "-in", "request.csr", "-out", f"{stem}.pem")

    def revoke(self, certificate):
        self._run("ca", "-config", "ca.cnf", "-revoke", certificate)

    def bundle(self, *options):
        """Its certificate and its revocation list."""
        return self.certificate.read_bytes() + self._run("ca", "-config", "ca.cnf", "-gencrl", *options)

    def _request(self, stem, name, extensions, *options):
        key = "-newkey", "rsa:2048", "-nodes", "-keyout", f"{stem}.key"
        self._run("req", *key, "-subj", f"/CN={name}", *(f"-addext={each}" for each in extensions), *options)

    def _run(self, *arguments):
        return subprocess.run(
            ["openssl", *arguments], cwd=self.folder, capture_output=True, check=True
        ).stdout
