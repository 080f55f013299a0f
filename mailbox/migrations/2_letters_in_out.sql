-- At its start, a mailbox goes through the letters whose files are still in OUT.
CREATE INDEX mail_letters_in_out_by_mailbox ON mail_letters (mailbox, seq) WHERE inode IS NOT NULL;
