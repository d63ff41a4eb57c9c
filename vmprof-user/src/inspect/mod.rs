//! Examines the host or a running VM without sampling.

pub mod doctor;
