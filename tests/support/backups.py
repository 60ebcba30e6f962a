import gzip


def readable_in(backup, texts):
    """Those of the texts that a backup's file holds unencrypted. COPY writes bytes in hexadecimal."""
    content = gzip.decompress(backup.read_bytes())
    return [text for text in texts if text.encode() in content or text.encode().hex().encode() in content]
