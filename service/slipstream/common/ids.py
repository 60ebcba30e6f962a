"""Job ids are version 7 UUIDs: they sort by time, and name the day whose folder holds the log."""

from datetime import UTC, datetime

JOB_ID_PATTERN = r"\A[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z"


def job_id(now: datetime, entropy: bytes) -> str:
    """`entropy` is ten random bytes."""
    time, rest = f"{int(now.timestamp() * 1000):012x}", entropy.hex()
    return f"{time[:8]}-{time[8:]}-7{rest[:3]}-8{rest[3:6]}-{rest[6:18]}"


def log_path(job_id: str) -> str:
    """Where a job's log lies, below the home's `logs` folder."""
    began = datetime.fromtimestamp(int(job_id[:8] + job_id[9:13], 16) // 1000, UTC)
    return f"{began.date().isoformat()}/{job_id}.log"
