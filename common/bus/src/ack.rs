//! The acknowledgement of a received message.

/// The duty to say that a message was handled. If an `Ack` is dropped, the message comes again.
#[must_use]
pub struct Ack {
    /// Called exactly once, with whether the message was handled.
    finish: Option<Box<dyn FnOnce(bool) + Send + Sync>>,
}

impl Ack {
    pub(crate) fn new(finish: impl FnOnce(bool) + Send + Sync + 'static) -> Self {
        Self {
            finish: Some(Box::new(finish)),
        }
    }

    /// Adds a callback that runs just before the acknowledgement, and only if there is one.
    pub fn on_done(self, callback: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self::new(|is_handled| {
            if is_handled {
                callback();
                self.done();
            }
        })
    }

    /// Acknowledges the message. Call this only when the message's effects are durable.
    pub fn done(mut self) {
        if let Some(finish) = self.finish.take() {
            finish(true);
        }
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        if let Some(finish) = self.finish.take() {
            finish(false);
        }
    }
}
