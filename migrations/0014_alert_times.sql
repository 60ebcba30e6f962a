-- When an SLA or a deadline fell due. For an alert that is owed already, the present is the nearest known time.
ALTER TABLE callback ADD due_at timestamptz;
UPDATE callback SET due_at = now() WHERE kind IN ('sla', 'deadline');
