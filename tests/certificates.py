"""Certificates for tests of TLS."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def issue(folder, addresses=("127.0.0.1",)):
    """Writes ca.crt, tls.crt and tls.key, under an authority of their own."""
    folder.mkdir(parents=True, exist_ok=True)
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(each)) for each in addresses])
    for file, subject, extension in [
        ("ca.crt", signer, x509.BasicConstraints(ca=True, path_length=None)),
        ("tls.crt", key, names),
    ]:
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={file}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=ca.crt"))
            .public_key(subject.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(datetime.now(UTC) - timedelta(hours=1))
            .not_valid_after(datetime.now(UTC) + timedelta(days=1))
            .add_extension(extension, critical=False)
            .sign(signer, hashes.SHA256())
        )
        (folder / file).write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    (folder / "tls.key").write_bytes(key.private_bytes(*pem, serialization.NoEncryption()))
    return folder
