-- Named tokens of the HTTP service.

create table token (
    name text primary key,
    role text not null check (role in ('viewer', 'reviewer', 'admin')),
    sha256 bytea not null unique, -- The token itself is never stored, so a backup reveals none.
    created_at timestamptz not null default now()
);
call watch('token', 'select id from region');
