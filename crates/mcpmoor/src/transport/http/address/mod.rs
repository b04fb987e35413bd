//! Blocks URLs that a server chose, in a redirect or a login, from leading to private addresses
//! (SSRF). [`policy`] has the rules, and [`CheckedResolver`] applies them to what is dialled.

mod policy;
mod resolver;

pub(crate) use self::resolver::{CheckedResolver, RequestPurpose};
