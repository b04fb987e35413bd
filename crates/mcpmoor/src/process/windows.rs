//! On Windows a server lives in a job object.
