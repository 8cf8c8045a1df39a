//! A real launcher, spoken to through its socket, against the real kernel.

/// Makes a test of each function for each [`site::Mode`].
macro_rules! in_every_mode {
    ($($body:ident),* $(,)?) => {$(
        mod $body {
            use crate::site::Mode;

            #[test]
            fn user() {
                super::$body(Mode::User);
            }

            mod root {
                #[test]
                #[ignore = "needs root"]
                fn subreaper() {
                    super::super::$body(super::Mode::Subreaper);
                }

                #[test]
                #[ignore = "needs root and cgroup v2"]
                fn tracked() {
                    super::super::$body(super::Mode::Tracked);
                }
            }

            mod controllers {
                #[test]
                #[ignore = "needs root and cgroup v2 controllers"]
                fn controlled() {
                    super::super::$body(super::Mode::Controlled);
                }
            }
        }
    )*};
}

mod cleanup;
mod controllers;
mod elastic;
mod entry;
mod launching;
mod limits;
mod logs;
mod node;
mod protocol;
mod site;
mod stopping;
mod surroundings;
