//! The bytes of one message, collected under a size limit.

use bytes::Bytes;

use super::OversizedMessage;

/// One line, event or body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    Whole(Bytes),
    /// It passed the limit, and only its id and its kind are left.
    Oversized(Box<OversizedMessage>),
}

/// Collects a frame. Past the limit it lets go of the bytes, and memory stays constant.
#[derive(Debug)]
pub struct FrameBuffer {
    limit: usize,
    bytes: Vec<u8>,
    oversized: Option<Box<OversizedMessage>>,
}

impl FrameBuffer {
    pub fn new(limit: usize) -> Self {
        Self { limit, bytes: Vec::new(), oversized: None }
    }

    pub fn extend(&mut self, more: &[u8]) {
        if self.oversized.is_none() && more.len() > self.limit - self.bytes.len() {
            self.oversized.insert(Box::default()).feed(&std::mem::take(&mut self.bytes));
        }
        match &mut self.oversized {
            Some(oversized) => oversized.feed(more),
            None => {
                // Most frames arrive in one piece, and an exact fit becomes `Bytes` for free.
                if self.bytes.is_empty() {
                    self.bytes.reserve_exact(more.len());
                }
                self.bytes.extend_from_slice(more);
            }
        }
    }

    pub fn take(&mut self) -> Frame {
        match self.oversized.take() {
            Some(oversized) => Frame::Oversized(oversized),
            None => Frame::Whole(std::mem::take(&mut self.bytes).into_boxed_slice().into()),
        }
    }

    /// What is known of the frame being collected, once it has passed the limit.
    pub fn overflow(&self) -> Option<&OversizedMessage> {
        self.oversized.as_deref()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.oversized.is_none()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
