//! Text for people, in their language (English or Simplified Chinese) and their time zone.
//!
//! A phrase is identified by its English text. The files in `zh/` hold the Chinese for each. A
//! `{name}` in a phrase is a placeholder, which the translation must keep.
//!
//! # Invariants
//!
//! - This crate does no IO. The translations are compiled in.
//! - Text without a translation stays in English.
//! - A test checks that every phrase has its Chinese. It finds phrases as string literals in calls
//!   of `say`, `fill` and `count`, so pass the literal directly, and keep those names.
//!
//! # Where to start
//!
//! [`Locale`], in `locale`, is the main interface. It uses `phrases` and `causes` to translate,
//! `numbers` to format, and `durations` and `times` to parse what people type. [`stored_text`]
//! translates what is stored in English without a cause code.

mod causes;
mod durations;
mod locale;
mod numbers;
mod phrases;
pub mod stored_text;
mod times;

pub use durations::half_width;
pub use locale::Locale;
