//! Local servers as processes: found, vetted, started, and never left behind.
