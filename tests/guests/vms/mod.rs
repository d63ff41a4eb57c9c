//! Real VMs. Only the arm64 guest has them; on x86-64 the end-to-end tests cover them.

mod hotspot;
mod node;
