//! Who gets which resources: the scheduler trait and its policies.
