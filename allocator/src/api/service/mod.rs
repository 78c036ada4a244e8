//! What each method does.

pub mod methods;
pub mod parse;
pub mod reads;
