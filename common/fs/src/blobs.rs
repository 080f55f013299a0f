//! Keeps bytes in the state folder for as long as a table refers to them.
