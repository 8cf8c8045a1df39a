//! The SDK: submit and follow an app, or write a master.
