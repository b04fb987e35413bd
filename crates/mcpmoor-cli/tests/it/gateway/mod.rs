//! `mcpmoor serve`, between clients and servers that share no code with it.

mod crowd;
mod delivery;
mod eras;
mod guards;
mod isolation;
mod life;
mod merged;
mod rig;
