"""The one place where objects are born, substrates are stamped and native commits are sealed."""
