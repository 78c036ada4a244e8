//! Berth while EC2, the control plane or Berth itself fails.

pub mod api_server_faults;
pub mod connections;
pub mod ec2_faults;
pub mod fail_over;
pub mod lasting_states;
pub mod restores;
pub mod rough_control_plane;
